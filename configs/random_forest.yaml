model:
  name: scikit_learn
  estimator: random_forest
