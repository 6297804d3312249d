title: "CATCH-FM, Table 19: matched and random controls"
set:
  data.source: nhird
  cohort.design: catchfm_paper
  config: fm_160m
vary:
  cohort.task: [pancreatic, liver, lung]
  Controls:
    Trained on matched, tested on matched: {}
    Trained on random, tested on random: {cohort.controls: random}
    Trained on matched, tested on random: {test: {cohort.controls: random}}
    Trained on random, tested on matched: {cohort.controls: random, test: {cohort.controls: matched}}
rows: design
metrics: [macro_f1, auroc, auprc, specificity, sensitivity]
