"""Thin commands over the library. Each module has a `command`, and imports what it needs inside it."""
