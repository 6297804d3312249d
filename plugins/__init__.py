"""The built-in models, one module or package each."""
