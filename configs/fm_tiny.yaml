# A two-layer decoder that trains in minutes on a CPU. Its states learn the tasks' hazards, beside next codes.
model:
  name: fm
  forecast_records: 16
pretrain:
  decay: 0.9
train:
  epochs: 1
  learning_rate: 5.0e-4
  decay: 0.9
  final_rate: 0
