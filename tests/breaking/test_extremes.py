"""Patients with one event and with a million, and a cohort with no cases."""

import csv

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from catchfm.data.samples import Histories
from catchfm.data.views.grid import GridView
from catchfm.data.views.text import TextView
from catchfm.data.views.tokens import FIRST_CODE, TokenView
from catchfm.data.views.visits import PeriodView, VisitView
from catchfm.testing.planted import FIRST_ID, MARKERS, PREDICTION_TIME
from tests.breaking.commands import TREES, command

MILLION = 1_000_000
# Each patient's days before the prediction time: one event, a million over four years, and a million on one day.
DAYS = np.array([400]), np.arange(MILLION)[::-1] // 700, np.full(MILLION, 400)


@pytest.fixture(scope="module")
def histories():
    days, lengths = np.concatenate(DAYS), np.array([*map(len, DAYS)])
    return Histories(
        np.ones(len(days), np.int32), days.astype(np.int32), lengths, np.full(3, 60.0), np.ones(3, np.int8)
    )


def test_sequences_keep_to_their_context(histories):
    phrases = np.arange(2 * (FIRST_CODE + 2)), np.full(FIRST_CODE + 2, 2)
    assert TokenView(64)(histories).lengths.tolist() == [4, 64, 64]
    assert TextView(*phrases, 64)(histories).lengths.tolist() == [8, 64, 64]


def test_a_grid_stops_at_its_largest_count(histories):
    grids = GridView([[1]], 24)(histories)
    assert grids.sum((1, 2, 3)).tolist() == [1, 24 * 255, 255]


def test_bags_hold_a_whole_day(histories):
    visits, periods = VisitView(2)(histories), PeriodView((500,))(histories)
    assert visits.sizes[visits.days_before == 400].tolist() == [1, MILLION]
    assert visits.lengths.tolist() == [2, 3, 2]
    assert periods.sizes.reshape(3, 3)[:, :2].tolist() == [[0, 1], [MILLION - 500 * 700, 500 * 700], [0, MILLION]]


@pytest.mark.parametrize(("name", "every"), [("trees", 1), ("decoder", 10)])
def test_they_are_scored_and_given_reasons(site, tmp_path, name, every):
    """A decoder that forecasts reads every event, so it gets a tenth of them: thousands of times its context."""
    patients = [days[::every] for days in DAYS]
    days = np.concatenate(patients)
    events = {
        "subject_id": FIRST_ID + np.repeat(np.arange(3), [*map(len, patients)]),
        "time": np.datetime64(PREDICTION_TIME) - days.astype("timedelta64[D]"),
        "code": pa.array(MARKERS).take(np.arange(len(days)) % 2),
    }
    (tmp_path / "data").mkdir()
    pq.write_table(pa.table(events), tmp_path / "data" / "0.parquet")
    data = f"data.path={tmp_path}", f"data.cache={tmp_path / 'cache'}", "data.distinct=false", "data.accept=[all]"
    out = tmp_path / "list.csv"
    options = "--as-of", PREDICTION_TIME.date(), "--top", 3, "--reasons", 1, "--out", out
    ended = command("score", getattr(site, name), *data, *options).succeeded()
    assert f"0 of their {len(days):,} events" in ended.output
    rows = list(csv.DictReader(out.read_text().splitlines()))
    assert sorted(int(row["visits"]) for row in rows) == [1, 1, len(np.unique(DAYS[1]))]
    assert all(0 < float(row["risk"]) < 1 and row["reason_1_code"] in ("", *MARKERS) for row in rows)


def test_a_cohort_with_no_cases_is_refused_and_its_folder_stays_free(site, tmp_path):
    assert (
        "no patient has the outcome"
        in command(*site.run(TREES, tmp_path, "cohort.labels=null", "data.accept=[all]")).refusal()
    )
    command(*site.run(TREES, tmp_path)).succeeded()


def test_a_path_that_the_settings_file_cannot_hold_is_refused(site, tmp_path):
    assert "in out" in command(*site.run(TREES, tmp_path / "a${b")).refusal()
