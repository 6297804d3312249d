title: "CATCH-FM, Table 20: the months left out before the diagnosis"
set:
  data.source: nhird
  cohort.design: catchfm_paper
  config: fm_160m
vary:
  cohort.task: [pancreatic, liver, lung]
  cohort.gap_months: [12, 6]
rows: design
metrics: [auprc, specificity, sensitivity]
