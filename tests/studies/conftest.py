import csv

import pytest

from catchfm.studies.study import run_study


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("studies")


@pytest.fixture(scope="session")
def study(root):
    """Runs a scaled-down study under one root, and returns its folder with the records of its two CSV files."""

    def run(name, settings=None, **options):
        own = {"out": root, "data.cache": root / "cache", "data.patients": 1500, "evaluation.resamples": 20}
        folder = run_study(name, own | (settings or {}), options, small=True)
        files = (folder / "study.csv", folder / "runs.csv")
        return folder, *(list(csv.DictReader(f.read_text().splitlines())) if f.exists() else [] for f in files)

    return run
