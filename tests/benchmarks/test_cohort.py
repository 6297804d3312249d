"""Whole cohorts with their audits, from converted events."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from catchfm.cohort.build import load_cohort
from catchfm.sources.config import DataConfig
from catchfm.sources.convert import load_events
from tests.cohort.clinic import COLD, LUNG, design

VISITS, PEOPLE_PER_FILE = 30, 50_000


def write_people(root, people):
    """Adults with 30 visits each between 2002 and 2013. For 1.2% of them, a late one is for lung cancer."""
    rng = np.random.default_rng(0)
    names = pa.array(["Gender/F", "Gender/M", "MEDS_BIRTH", COLD, LUNG])
    (root / "data").mkdir(parents=True)
    for first in range(0, people, PEOPLE_PER_FILE):
        ids = np.arange(first, first + PEOPLE_PER_FILE)
        born = rng.integers(-50 * 365, 10 * 365, (len(ids), 1))
        visits = np.sort(rng.integers(rng.integers(32 * 365, 36 * 365, born.shape), 44 * 365, (len(ids), VISITS)))
        codes = np.tile([0, 2] + [3] * VISITS, (len(ids), 1))
        codes[:, 0] = rng.integers(0, 2, len(ids))
        codes[ids % 1000 < 12, -8] = 4
        table = {
            "subject_id": ids.repeat(VISITS + 2),
            "time": np.hstack([born, born, visits]).ravel().astype("datetime64[D]").astype("datetime64[us]"),
            "code": names.take(codes.ravel()),
        }
        pq.write_table(pa.table(table), root / "data" / f"{first}.parquet")


def timed_cohort(benchmark, data, config, tmp_path):
    events = load_events(data)
    return benchmark.pedantic(load_cohort, (events, replace(data, cache=str(tmp_path / "cohorts")), config))


def test_population_of_10_million_events(benchmark, tmp_path):
    timed_cohort(benchmark, DataConfig(patients=30_000, cache=str(tmp_path)), design(), tmp_path).require_cases()


@pytest.fixture(scope="module", params=[250_000, 1_000_000])
def people(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("people")
    write_people(folder / "meds", request.param)
    return request.param, DataConfig("meds", str(folder / "meds"), str(folder / "cache"))


@pytest.mark.parametrize("name", ["matched", "catchfm_paper"])
def test_matching_12_cases_in_every_1000_people(benchmark, tmp_path, people, name):
    count, data = people
    cohort = timed_cohort(benchmark, data, design(name, pretrain_fraction=0), tmp_path)
    assert sum(split["cases"] for split in cohort.audit["splits"].values()) > 0.0115 * count
