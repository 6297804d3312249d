"""Screening metrics."""
