"""Nothing about a run leaves the machine."""

import os
import sys


def turn_off_hub_telemetry() -> None:
    """Hugging Face's hub reads its switch once, when it is imported, which Lightning may have done already."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    if "huggingface_hub.constants" in sys.modules:
        vars(sys.modules["huggingface_hub.constants"])["HF_HUB_DISABLE_TELEMETRY"] = True
