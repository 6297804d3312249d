"""Carries a model to another health system: code mapping and few-shot transfer."""
