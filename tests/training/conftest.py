import pytest

from catchfm.testing import contract
from tests.training.small import run


@pytest.fixture(scope="session")
def planted_data(tmp_path_factory):
    return contract.planted_data(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="session")
def unbroken(planted_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    assert run(planted_data, out, "trainer.accelerator=cpu")["resumed_from_step"] == 0
    return out
