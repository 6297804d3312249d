title: "CATCH-FM, Table 5: first and reoccurred cancers"
note: A case has reoccurred if the patient had another cancer before. Each line has all of its cohort's controls.
set:
  data.source: nhird
  cohort.design: catchfm_paper
vary:
  Cases:
    Trained on all, tested on first cancers: {only_cases: {prior_cancer: false}}
    Trained on all, tested on reoccurred cancers: {only_cases: {prior_cancer: true}}
    Trained and tested on first cancers: {cohort.prior_cancer: false}
  cohort.task: [pancreatic, liver, lung]
  config: [xgboost, qwen, fm_160m, fm_1b, fm_2.4b]
rows: design
metrics: [auprc, specificity, npv, sensitivity]
