model:
  name: deepffm
