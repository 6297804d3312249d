"""Runnable configs."""
