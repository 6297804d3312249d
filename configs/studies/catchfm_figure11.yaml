title: "CATCH-FM, Figure 11: fewer labels"
set:
  data.source: nhird
  cohort.design: catchfm_paper
  config: fm_1b
vary:
  cohort.task: [pancreatic, liver, lung]
  train.label_fraction: [0.04, 0.08, 0.2, 0.4, 1.0]  # 0.04 is about 10,000 of the paper's rows
rows: design
metrics: [train_rows, auprc, sensitivity, specificity]
plot: [sensitivity, specificity]
against: train_rows
