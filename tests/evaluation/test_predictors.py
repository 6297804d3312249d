"""A model whose reliance is known, on records in which each code has a known number of people."""

from datetime import date

import numpy as np
import pyarrow as pa
import pytest

from catchfm.data.config import VocabularyConfig
from catchfm.data.samples import Samples
from catchfm.data.shard_writing import load_shards
from catchfm.data.vocabulary import Vocabulary
from catchfm.evaluation.calibration import Calibration
from catchfm.evaluation.predictors import find_predictors
from catchfm.sources.config import DataConfig
from catchfm.sources.convert import load_events

EFFECTS = {"ICD10CM/J44.9": 2.0, "ICD10CM/I10": -0.5, "ICD10CM/E84.0": 9.0, "ICD10CM/K21.9": 0.0}
EVERY = {"ICD10CM/J44.9": 10, "ICD10CM/I10": 3, "ICD10CM/E84.0": 100, "ICD10CM/K21.9": 1}


@pytest.mark.parametrize(("min_count", "named"), [(5, ["J44.9", "I10"]), (4, ["J44.9", "E84.0", "I10"])])
def test_planted_effects_are_found_and_a_rare_code_is_not_named(tmp_path, min_count, named):
    lines = [
        f"{person},{year}-06-01,{code}"
        for person in range(400)
        for code, step in EVERY.items()
        for year in (2012, 2013)
        if person % step == 0
    ]
    (tmp_path / "records.csv").write_text("\n".join(["subject_id,time,code", *lines]))
    events = load_events(DataConfig(source="table", path=str(tmp_path / "records.csv"), cache=str(tmp_path / "cache")))
    shards = load_shards(events, tmp_path / "cache")
    vocabulary = Vocabulary.empty().grown(shards, np.arange(400), VocabularyConfig(min_count=1))
    days = [date(2012, 12, 31), date(2013, 12, 31)] * 400
    ids = np.repeat(shards.index["subject_id"], 2)
    rows = pa.table({"subject_id": ids, "last_day": days, "age": pa.nulls(800, pa.float64())})
    samples = Samples.of_rows(rows, shards, vocabulary, 60)
    effects = np.array([EFFECTS.get(code, 0) for code in vocabulary.codes])
    asked = []

    def predict(chosen):
        asked.append(len(chosen))
        has = np.zeros((len(chosen), len(vocabulary)))
        for places, histories in chosen.stream():
            has[places[histories.sample], histories.codes] = 1
        return has @ effects

    found = find_predictors(rows.append_column("log_odds", [predict(samples)]), samples, predict, min_count)
    figures = found.figures(vocabulary, Calibration(0, 0.5, 0, [], False, 0.5), min_count)
    assert [row["code"] for row in figures["leading"]] == [f"ICD10CM/{code}" for code in named]
    for row in figures["leading"]:
        assert row["odds_ratio"] == pytest.approx(np.exp(0.5 * EFFECTS[row["code"]]))
    assert "obstructive pulmonary" in figures["leading"][0]["description"]
    assert asked[1] <= 400
