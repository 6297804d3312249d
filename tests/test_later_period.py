from dataclasses import asdict
from datetime import date, datetime

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import catchfm
from catchfm import UserError
from catchfm.base.schema import flat
from catchfm.config import load_config
from catchfm.runs.screener import Screener
from catchfm.sources.convert import load_events
from tests.small_runs import SIMULATOR, read
from tests.sources.reading import table_of
from tests.training.small import MODEL, STEPS

DAY = "2011-12-31"
TREES = ["model.name=lightgbm", "model.rounds=10"]
MODELS = {
    "trees": TREES,
    "matched": [*TREES, "cohort.design=matched"],
    "decoder": [*MODEL, *STEPS],
    "hazard": ["model.name=hazard", "pretrain.max_steps=6", "train.max_steps=3"],
}


@pytest.fixture(scope="module")
def extracts(tmp_path_factory):
    """The whole records, and those with everything after the day deleted."""
    folder = tmp_path_factory.mktemp("later")
    simulator = SIMULATOR | {"years": 7, "incidence_scale": 8, "labs": True, "mess": {"leavers": 0.1}}
    data = {"patients": 1500, "simulator": simulator, "cache": folder / "cache"}
    events = table_of(load_events(load_config(None, {"data": data}, with_model=False).data))
    pq.write_table(events, folder / "whole.parquet")
    is_known = pc.field("time").is_null() | (pc.field("time") < datetime(2012, 1, 1))
    pq.write_table(events.filter(is_known), folder / "cut.parquet")
    return {
        name: [
            "data.source=table",
            f"data.path={folder / name}.parquet",
            f"data.cache={folder / 'cache'}",
            "evaluation.resamples=0",
        ]
        for name in ("whole", "cut")
    }


@pytest.mark.parametrize("model", MODELS)
def test_the_model_is_the_one_that_the_earlier_records_alone_give(extracts, tmp_path, model):
    later = catchfm.run(None, [*extracts["whole"], *MODELS[model], f"cohort.test_from={DAY}"], out=tmp_path / "later")
    alone = catchfm.run(None, [*extracts["cut"], *MODELS[model]], out=tmp_path / "alone")
    tested, expected = Screener.load(later.path), Screener.load(alone.path)
    assert tested.model.card["checksums"] == expected.model.card["checksums"]
    # A network's output depends on its batch neighbours by rounding.
    calibration, expected_calibration = (flat(asdict(each.calibration)) for each in (tested, expected))
    for key, value in expected_calibration.items():
        assert calibration[key] == pytest.approx(value, abs=1e-4), key
    rows = read(later.path / "cohort.parquet")
    assert pc.min(rows.filter(pc.field("split") == "held_out")["last_day"]).as_py() >= date(2011, 12, 31)
    assert set(read(later.path / "predictions.parquet")["prediction_time"].to_pylist()) == {datetime(2011, 12, 31)}


@pytest.mark.parametrize(("day", "cause"), [("2014-01-01", "nothing to test on"), ("2012-06-30", "on each side")])
def test_a_day_that_leaves_no_test_is_refused(extracts, tmp_path, day, cause):
    with pytest.raises(UserError, match=cause):
        catchfm.run(None, [*extracts["whole"], *TREES, f"cohort.test_from={day}"], out=tmp_path)


def test_weights_that_saw_the_later_period_are_refused(extracts, tmp_path):
    decoder = [*extracts["whole"], *MODELS["decoder"]]
    first = catchfm.run(None, [*decoder, "train.max_steps=0"], out=tmp_path / "first")
    with pytest.raises(UserError, match="have seen these records"):
        catchfm.run(
            None, [*decoder, f"pretrain.start_from={first.path}", f"cohort.test_from={DAY}"], out=tmp_path / "next"
        )
