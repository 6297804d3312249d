"""The ranked list."""
