"""Find people at high risk of cancer from their coded health records."""

__version__ = "0.1.0"
