title: "CATCH-FM, Table 4: cancer screening by model"
set:
  data.source: nhird
  cohort.design: catchfm_paper
vary:
  cohort.task: [pancreatic, liver, lung]
  config: [xgboost, lightgbm, retain, stagenet, biogpt, qwen, fm_160m, fm_410m, fm_720m, fm_1b, fm_2.4b]
seeds: 5
rows: design
metrics: [auprc, specificity, npv, sensitivity]
