# CATCH-FM's own recipe (its Table 14), at the 160m shape. Each fm_<size> config changes only the shape and the budget.
model:
  name: fm
  layers: 12
  width: 768
  heads: 12
  context: 2048
  readout: eos
  output_layer: exact
  backbone_rate: 1.0
  embedding_rate: 1.0
pretrain: &optimiser
  batch_size: 64
  epochs: 1  # ours: Table 14 gives none for pretraining
  learning_rate: 1.0e-5
  betas: [0.9, 0.999]
  weight_decay: 0.01
  clip_norm: 0.1
  warmup: 0.1
  decay: 0.1
  final_rate: 0.5  # ours: Table 14 gives none
  eval_batches: 4
train:
  <<: *optimiser
  batch_size: 128
  epochs: 5
  eval_batches: null
  patience: null
  negatives_per_case: 35  # the most that the paper's cohorts have
