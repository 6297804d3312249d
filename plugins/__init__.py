"""The built-in models, one module or package each."""

import os

# Hugging Face's hub reads this once, when it is imported, so it is set before any plugin can import transformers.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
