"""Protocols and the papers' studies: many runs, and one table of them."""
