model:
  name: xgboost
