"""CATCH-FM."""
