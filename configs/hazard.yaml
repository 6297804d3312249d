# A network over visits that learns all the run's outcomes at once, in minutes on a CPU.
model:
  name: hazard
