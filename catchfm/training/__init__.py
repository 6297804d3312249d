"""Base models, plugin lookup and the one Trainer."""
