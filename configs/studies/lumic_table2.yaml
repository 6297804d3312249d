title: "LUMIC, Table 2: lung cancer by model"
note: The paper names the settings that it searched, and not their values. Early stopping stands for its search of epochs.
set:
  data.source: nhird
  cohort.design: lumic_paper
  cohort.task: lung
vary:
  Model:
    naive_bayes: {config: naive_bayes}
    logistic_regression: {config: logistic_regression}
    linear_svm: {config: linear_svm}
    random_forest: {config: random_forest}
    decision_tree: {config: decision_tree}
    knn: {config: knn}
    deepffm: {config: deepffm, grid: &rates {train.learning_rate: [5.0e-4, 2.0e-3]}}
    convbert: {config: convbert, grid: *rates}
    lumic:
      config: lumic
      grid: {train.learning_rate: [5.0e-4, 2.0e-3], train.batch_size: [64, 128], model.dropout: [0.25, 0.5]}
folds: 10
choose_by: macro_f1_at_half
rows: design
metrics: [macro_precision_at_half, macro_recall_at_half, macro_f1_at_half, auroc, auprc, train_seconds]
