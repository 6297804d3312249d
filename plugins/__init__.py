"""The built-in models, one module or package each."""

import os
import sys

# Hugging Face's hub reads this once, when it is imported, so it is set before any plugin can import transformers.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# Lightning may have imported the hub already, through torchmetrics.
if "huggingface_hub.constants" in sys.modules:
    vars(sys.modules["huggingface_hub.constants"])["HF_HUB_DISABLE_TELEMETRY"] = True
