model:
  name: demographics
