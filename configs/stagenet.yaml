model:
  name: stagenet
