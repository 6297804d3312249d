title: "CATCH-FM, Table 23: age and sex against the whole history"
note: The paper's 0.519 at an AUROC of 0.5 comes from the trapezoid rule. Average precision is then the prevalence.
set:
  data.source: nhird
  cohort.design: catchfm_paper
vary:
  cohort.task: [pancreatic, liver, lung]
  Model:
    fm_1b: {config: fm_1b}
    fm_1b, age and sex only: {config: fm_1b, model.demographics_only: true, pretrain.max_steps: 0}
    xgboost: {config: xgboost}
    xgboost, age and sex only: {config: xgboost, model.demographics_only: true, model.parameters.colsample_bytree: 1}
rows: design
metrics: [auroc, auprc]
