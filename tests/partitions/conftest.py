import pytest

from tests.partitions.extract import write_extract


@pytest.fixture(scope="session")
def extract(tmp_path_factory):
    return write_extract(tmp_path_factory.mktemp("extract"))
