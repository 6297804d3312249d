model:
  name: lumic
