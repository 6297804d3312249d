model:
  name: scikit_learn
  estimator: logistic_regression
