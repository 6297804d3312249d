title: "CATCH-FM, Table 21: subgroups"
note: One model and one threshold serve all of a cancer's groups. Visits are those in the history window.
set:
  data.source: nhird
  cohort.design: catchfm_paper
  config: fm_1b
vary:
  cohort.task: [pancreatic, liver, lung]
  Group:
    Male: {only: {sex: M}}
    Female: {only: {sex: F}}
    Aged 20 to 39: {only: {age: [20, 40]}}
    Aged 40 to 59: {only: {age: [40, 60]}}
    Aged 60 to 79: {only: {age: [60, 80]}}
    Aged 80 or more: {only: {age: [80, null]}}
    Under 100 visits: {only: {visits: [null, 100]}}
    100 to 199 visits: {only: {visits: [100, 200]}}
    200 to 299 visits: {only: {visits: [200, 300]}}
    300 or more visits: {only: {visits: [300, null]}}
rows: design
metrics: [macro_f1, auroc, auprc, specificity, sensitivity]
