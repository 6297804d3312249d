data:
  source: simulated
  path: null
  cache: runs/cache
  end: null
  memory_gb: 2.0
  columns: {}
  date_format: null
  encoding: null
  system: null
  sexes: {}
  shifted_dates: null
  outcomes_from: null
  drop_bad_dates: false
  atc_table: null
  patients: 400
  seed: 0
  simulator:
    years: 5
    visit_rate: 0.2
    background_codes: 20
    incidence_scale: 10.0
    signal_strength: 1.0
    null_outcomes: false
    world: 0
cohort:
  task: lung
  design: population
  labels: null
  gap_months: 12
  horizon_months: 12
  history_months: 60
  min_history_months: 12
  min_age: 18
  prior_cancer: false
  confirm: none
  split_fractions:
  - 0.6
  - 0.2
  - 0.2
  pretrain_fraction: 0.0
  folds: null
  fold: null
  sampling: yearly
  case_control_gap_months: null
  case_control_min_history_months: null
  enrolment_months: 0
  visit_each_year: false
  controls_never: none
  controls: matched
  controls_per_case: 10
  reuse_controls: true
  match_age_years: 2
  match_visit_days: 30
  match_history_months: 12
  match_lifetime_months: null
  widen: 0
  seed: 0
  outcome: null
vocabulary:
  min_count: 30
  leave_out: []
  code_map: null
model:
  name: fm
  forecast_records: 2
  layers: 1
  width: 8
  heads: 1
  context: 32
  positions: visit
  gap_tokens: true
  demographics_only: false
  output_layer: adaptive
  readout: pooled
  pool_days:
  - 60
  - 240
  - 960
  backbone_rate: 0.1
  embedding_rate: 0.0
pretrain:
  max_steps: 40
  epochs: 1.0
  batch_size: 2
  micro_batch_size: 2
  learning_rate: 0.03
  betas:
  - 0.9
  - 0.95
  weight_decay: 0.01
  clip_norm: 1.0
  warmup: 0.03
  decay: 0.4
  final_rate: 0.05
  eval_every: null
  eval_batches: 16
  activation_checkpointing: false
  compile: null
  workers: 0
  checkpoint_seconds: 0.0
  start_from: null
  flops: null
train:
  max_steps: 3
  epochs: 3.0
  batch_size: 64
  micro_batch_size: 32
  learning_rate: 0.0005
  betas:
  - 0.9
  - 0.999
  weight_decay: 0.01
  clip_norm: 1.0
  warmup: 0.02
  decay: 0.9
  final_rate: 0.0
  eval_every: null
  eval_batches: null
  activation_checkpointing: false
  compile: null
  workers: 0
  checkpoint_seconds: 0.0
  negatives_per_case: 4.0
  patience: 3
  label_fraction: 1.0
trainer:
  logger: false
  accelerator: cpu
evaluation:
  specificity: 0.99
  resamples: 0
  prevalence: null
  min_count: 5
out: stopped_forecast
seed: 0
