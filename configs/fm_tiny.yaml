# A two-layer decoder that trains in minutes on a CPU.
model:
  name: fm
