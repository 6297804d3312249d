import pytest

from catchfm.testing.planted import write_planted
from tests.training.small import run


@pytest.fixture(scope="session")
def planted_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    return [*write_planted(folder), f"data.cache={folder / 'cache'}"]


@pytest.fixture(scope="session")
def unbroken(planted_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    assert run(planted_data, out, "trainer.accelerator=cpu")["resumed_from_step"] == 0
    return out
