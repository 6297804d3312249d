from pathlib import Path

import pytest

import catchfm
from catchfm.testing.contract import planted_data
from tests.plugins.small import PLAIN, SMALL


@pytest.fixture(scope="session")
def decoder(tmp_path_factory) -> Path:
    """A tiny decoder, pretrained and fine-tuned on the planted dataset."""
    settings = [*planted_data(tmp_path_factory.getbasetemp()), *SMALL["fm"], "evaluation.resamples=0"]
    settings.append(PLAIN)  # or it would have learnt all the labels
    return catchfm.run("fm_tiny", [*settings, f"out={tmp_path_factory.mktemp('decoder')}"]).path
