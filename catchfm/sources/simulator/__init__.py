"""Simulated claims with known risks."""
