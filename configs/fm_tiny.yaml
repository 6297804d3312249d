# A two-layer decoder that trains in minutes on a CPU. It also pretrains to forecast first diagnoses.
model:
  name: fm
  forecast_records: 16
train:
  epochs: 3
  learning_rate: 5.0e-4
  decay: 0.9
  final_rate: 0
