"""Source files to MEDS events."""
