model:
  name: convbert
