# The visit-level network and boosted trees, weighted on tuning.
model:
  name: ensemble
