import gc

import pytest

from catchfm.testing.contract import planted_data
from tests.plugins.language_models import write_language_model


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    return planted_data(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="session")
def language_model(tmp_path_factory):
    return write_language_model(tmp_path_factory.mktemp("language model"), "gpt_neox")


@pytest.fixture(scope="module", autouse=True)
def _quick_collections():
    """Each phase collects garbage first, which takes longer than these models do to train if it walks every import."""
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()
