# Trains the recommended model on simulated records and reports on it, in about a minute.
base: ensemble
data:
  patients: 8000
