"""Reads the tables that a recipe describes: files to typed columns, and columns to events."""
