model:
  name: retain
