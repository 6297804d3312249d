# Pretrains, fine-tunes and reports on simulated records, in under three minutes on two cores.
base: fm_tiny
data:
  patients: 8000
