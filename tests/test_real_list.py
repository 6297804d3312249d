"""A run's headline and horizons, beside what `score` lists."""

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import catchfm
from catchfm.errors import UserError
from catchfm.runs.screener import Screener
from tests.small_runs import read, small_settings, trained


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.getbasetemp()


def test_the_headline_counts_the_flags_that_score_gives_the_held_out_people(folder):
    run = trained(folder)
    scores = read(run.path / "scores.parquet").filter(pc.field("part").isin(["held_out", "in_gap"]))
    held_out = {str(patient) for patient in scores["subject_id"].to_pylist()}
    flags = [
        row["flagged"]
        for day in scores["prediction_time"].unique().to_pylist()
        for row in run.score(day.date().isoformat()).table.to_pylist()
        if row["subject_id"] in held_out
    ]
    listed = run.metrics["listed"]
    assert (listed["rows"], listed["flagged"]) == (len(flags), sum(flags))
    assert listed["found_in_gap"] and listed["censored"]


def test_the_saved_model_has_the_horizons_that_the_data_can_follow(folder, tmp_path):
    run = trained(folder)
    assert Screener.load(run.path).calibration.horizons_months == [12, 24]
    assert list(run.metrics["horizons"]) == ["12", "24"]
    assert run.metrics["horizons"]["24"]["cases"] == run.metrics["listed"]["cases"] + run.metrics["listed"]["in_gap"]
    with pytest.raises(UserError, match="no risk at 36 months"):
        run.evaluate({"evaluation.horizons_months": [36]}, out=tmp_path)


@pytest.mark.parametrize(("task", "horizons"), [(None, []), ("lung", ["12", "24"])])
def test_a_label_file_has_horizons_only_with_a_task(folder, tmp_path, task, horizons):
    rows = read(trained(folder).path / "cohort.parquet").select(["subject_id", "prediction_time", "boolean_value"])
    pq.write_table(rows, tmp_path / "labels.parquet")
    settings = {"cohort": {"labels": tmp_path / "labels.parquet", "task": task}, "out": tmp_path / "run"}
    assert list(catchfm.run("demographics", small_settings(folder) | settings).metrics["horizons"]) == horizons


def test_a_share_or_a_number_of_places_sets_the_threshold(folder, tmp_path):
    run = trained(folder)
    with pytest.raises(UserError, match="places needs a new threshold"):
        run.evaluate({"evaluation.places": 200}, out=tmp_path / "refused")
    share = 200 / len(run.score().table)
    for name, value in {"places": 200, "flagged_share": share}.items():
        sized = run.evaluate({f"evaluation.{name}": value}, out=tmp_path / name, recalibrate=True)
        tuning = read(sized.path / "scores.parquet").filter(pc.field("part").isin(["tuning", "in_gap_tuning"]))
        assert 0.9 * share < (tuning["risk"].to_numpy() >= sized.metrics["threshold"]).mean() <= share
        assert sized.metrics["target_specificity"] < 0.95


def test_subgroups_need_person_columns(folder, tmp_path):
    with pytest.raises(UserError, match=r"evaluation\.subgroups"):
        trained(folder).evaluate({"evaluation.subgroups": ["region"]}, out=tmp_path)
