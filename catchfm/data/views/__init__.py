"""Views turn cut histories into model input, and hold no weights."""
