model:
  name: scikit_learn
  estimator: linear_svm
