# Pretrains, fine-tunes and reports on simulated records, in under three minutes on two cores.
base: fm_tiny
data:
  patients: 8000
pretrain:
  epochs: 0.5
train:
  epochs: 6
