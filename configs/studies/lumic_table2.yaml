title: "LUMIC, Table 2: lung cancer by model"
note: >-
  As in the paper, only LUMIC selects its features. The paper names the settings that it searched, and not their values.
  Early stopping stands for its search of epochs. Its drugs are ATC codes, which takes data.atc_table.
set:
  data.source: nhird
  cohort.design: lumic_paper
  cohort.task: lung
vary:
  Model:
    naive_bayes: {config: naive_bayes, model.columns: null}
    logistic_regression: {config: logistic_regression, model.columns: null}
    linear_svm: {config: linear_svm, model.columns: null}
    random_forest: {config: random_forest, model.columns: null}
    decision_tree: {config: decision_tree, model.columns: null}
    knn: {config: knn, model.columns: null}
    deepffm: {config: deepffm, model.codes: null, grid: &rates {train.learning_rate: [5.0e-4, 2.0e-3]}}
    convbert: {config: convbert, model.codes: null, grid: *rates}
    lumic:
      config: lumic
      grid: {train.learning_rate: [5.0e-4, 2.0e-3], train.batch_size: [64, 128], model.dropout: [0.25, 0.5]}
folds: 10
choose_by: macro_f1_at_half
rows: design
metrics: [macro_precision_at_half, macro_recall_at_half, macro_f1_at_half, auroc, auprc, train_seconds]
