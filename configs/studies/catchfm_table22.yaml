title: "CATCH-FM, Table 22: heart attack and stroke"
note: The budgets are this table's own, which differ from those of the paper's Table 3.
set:
  data.source: nhird
  cohort.design: catchfm_paper
vary:
  cohort.task: [heart_attack, stroke]
  Model:
    xgboost: {config: xgboost}
    lightgbm: {config: lightgbm}
    fm_160m, 1e18 FLOPs: {config: fm_160m, pretrain.flops: 1.0e+18}
    fm_410m, 2e19 FLOPs: {config: fm_410m, pretrain.flops: 2.0e+19}
    fm_720m, 4e19 FLOPs: {config: fm_720m, pretrain.flops: 4.0e+19}
    fm_1b, 2e20 FLOPs: {config: fm_1b, pretrain.flops: 2.0e+20}
rows: design
metrics: [macro_f1, accuracy, auroc, auprc, specificity, sensitivity]
