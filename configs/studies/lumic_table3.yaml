title: "LUMIC, Table 3: each modality left out"
note: The paper's drugs are ATC codes, which takes data.atc_table.
set:
  data.source: nhird
  cohort.design: lumic_paper
  cohort.task: lung
  config: lumic
  grid: {train.learning_rate: [5.0e-4, 2.0e-3], train.batch_size: [64, 128], model.dropout: [0.25, 0.5]}
vary:
  Input:
    All: {}
    No diagnoses: {vocabulary.leave_out: [diagnosis]}
    No medications: {vocabulary.leave_out: [medication]}
    No orders: {vocabulary.leave_out: [order, procedure, other]}
folds: 10
choose_by: macro_f1_at_half
rows: design
metrics: [macro_precision_at_half, macro_recall_at_half, macro_f1_at_half, auroc, auprc, train_seconds]
