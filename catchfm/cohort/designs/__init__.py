"""The ways of choosing a cohort's rows."""
