"""Reads one dataset's codes as another's."""
