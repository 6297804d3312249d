model:
  name: scikit_learn
  estimator: naive_bayes
  columns: 200
