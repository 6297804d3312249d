"""A run's folder, and its steps: prepare, plan, fit, predict, evaluate."""
