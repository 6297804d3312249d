"""The check of an extract."""
