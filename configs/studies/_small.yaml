# What `catchfm study --small` applies. A `model` key goes only to the models that have it.
# `model.path` is also set, to a tiny random language model that is written under `out`.
study:
  scaled_down: true
  folds: 2
  seeds: 1
  candidates: 2
set:
  data:
    source: simulated
    path: null
    patients: 3000
    simulator: {years: 7, visit_rate: 0.3, background_codes: 300, incidence_scale: 5}
  # The paper's design tests on 2% of the patients, and matches on the very day.
  cohort:
    pretrain_fraction: 0.2
    split_fractions: [0.5, 0.25, 0.25]
    controls_per_case: 4
    match_age_years: 5
    match_visit_days: 60
  model:
    layers: 1
    width: 16
    heads: 2
    context: 96
    rounds: 30
    min_samples: 5
  pretrain: {max_steps: 20, batch_size: 4, micro_batch_size: 4, learning_rate: 0.01, eval_batches: 2}
  train: {max_steps: 10, batch_size: 32, micro_batch_size: 32, learning_rate: 0.01}
  evaluation: {resamples: 50, specificity: 0.9}
