"""What a cohort gives away, and how its classes differ."""
