# Evaluated, but not saved: this model is its training data.
model:
  name: scikit_learn
  estimator: knn
  columns: 200
