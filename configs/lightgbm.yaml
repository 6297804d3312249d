model:
  name: lightgbm
