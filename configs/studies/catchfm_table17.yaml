title: "CATCH-FM, Table 17: models at a fixed specificity"
note: The paper reads its thresholds off the test set's ROC curve. The last column does the same.
set:
  data.source: nhird
  cohort.design: catchfm_paper
vary:
  cohort.task: [pancreatic, liver, lung]
  config: [fm_1b, xgboost, qwen]
rows: design
metrics: [threshold, sensitivity, specificity, ppv, relative_risk, sensitivity_at_specificity]
