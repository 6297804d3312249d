"""What is done today, as a file of scores or a rule, and how a model fares against it."""
