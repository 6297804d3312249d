# CATCH-FM's Tables 1, 2, 9 and 10 and Figure 7, and LUMIC's Table 1, for any source, task and design.
title: The records and their cohorts
kind: describe
vary:
  cohort.task: [pancreatic, liver, lung]
