"""Calibration, intervals and the report."""
