model:
  name: scikit_learn
  estimator: decision_tree
