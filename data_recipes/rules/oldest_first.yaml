description: The oldest people first.
score: age
