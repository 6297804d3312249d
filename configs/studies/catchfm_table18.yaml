title: "CATCH-FM, Table 18: the compute-optimal size against a smaller and a larger one"
note: The paper's "2b" is taken to be 2.1b, whose token counts it has.
set:
  data.source: nhird
  cohort.design: catchfm_paper
  cohort.task: pancreatic
vary:
  Budget and size:
    4e18 FLOPs, 260m: {config: fm_260m, pretrain.flops: 4.0e+18}
    4e18 FLOPs, 70m: {config: fm_70m, pretrain.flops: 4.0e+18}
    4e18 FLOPs, 2.1b: {config: fm_2.1b, pretrain.flops: 4.0e+18}
    2e19 FLOPs, 410m: {config: fm_410m, pretrain.flops: 2.0e+19}
    2e19 FLOPs, 70m: {config: fm_70m, pretrain.flops: 2.0e+19}
    2e19 FLOPs, 2.1b: {config: fm_2.1b, pretrain.flops: 2.0e+19}
rows: design
metrics: [pretrain_tokens, pretrain_loss, macro_f1, auroc, auprc, specificity, sensitivity]
