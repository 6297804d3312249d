"""Comparators' scores on a few dated events, and the comparison against plain loops and a known truth."""

from datetime import date, datetime
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

from catchfm.errors import UserError
from catchfm.evaluation.comparators.loading import Scores, load_scores
from catchfm.evaluation.comparators.versus import Versus
from catchfm.sources.config import DataConfig
from catchfm.sources.convert import load_events

NAN = np.nan
RECORDS = """subject_id,time,code
007,2014-12-31,ICD10CM/J44.9
b,2015-01-01,ICD10CM/J44.1
c,2013-01-01,SUSPECTED/ICD10CM/J44.9
d,2013-01-01,ICD10CM/I10
"""
PEOPLE = """subject_id,birth_date,sex,covered_from,covered_to,Smoking,Old Score
007,1934-01-01,M,2010-01-01,2014-12-31,Current,"0,5"
007,1934-01-01,M,2015-01-01,2020-01-01,never,"0,5"
b,1965-01-01,F,2010-01-01,2020-01-01,former,"1,250"
c,1950-01-01,F,2010-01-01,2020-01-01,,
d,1980-01-01,,2010-01-01,2020-01-01,,2
"""


@pytest.fixture(scope="module")
def scores_of(tmp_path_factory):
    """A comparator's scores for 007, b, c and d on the last day of 2014."""
    folder = tmp_path_factory.mktemp("comparators")
    (folder / "records.csv").write_text(RECORDS)
    (folder / "people.csv").write_text(PEOPLE)
    paths = {"path": folder / "records.csv", "people": folder / "people.csv", "cache": folder / "cache"}
    data = DataConfig(source="table", attributes=["smoking"], **{key: str(path) for key, path in paths.items()})
    events = load_events(data)
    ids = events.with_source_ids(events.people.select(["subject_id"])).sort_by("source_id")["subject_id"]
    times = {"prediction_time": [datetime(2014, 12, 31)] * 4, "last_day": [date(2014, 12, 31)] * 4}
    rows = pa.table({"subject_id": ids, **times, "age": [80.99, 49.99, 64.99, 34.99], "sex": ["M", "F", "F", None]})
    cohorts = {"lung": SimpleNamespace(population=lambda _: rows, in_gap=lambda _: rows[:0])}

    def score(text, suffix):
        if suffix:
            (folder / f"today{suffix}").write_text(text)
        return load_scores({"today": str(folder / f"today{suffix}") if suffix else text}, events, data, cohorts)["lung"]

    return lambda text, suffix="": score(text, suffix)["today"]


@pytest.mark.parametrize(
    ("text", "suffix", "expected", "is_yes_no"),
    [
        ("oldest_first", "", [80, 49, 64, 34], False),
        ("age_50_to_80", "", [1, 0, 1, 0], True),
        ("age_45_to_75", "", [0, 1, 1, 0], True),
        ("age_and_smoking", "", [1, 0, NAN, 0], True),
        ("score: old_score", ".yaml", [0.5, 1.25, NAN, 2], False),
        ("when: {codes: [ICD10CM/J44]}", ".yaml", [1, 0, 0, 0], True),
        ("when: {codes: ICD10CM/C34}", ".yaml", [0, 0, 0, 0], True),
        ("when: {any: [{sex: male}, {Old Score: {min: 2}}]}", ".yaml", [1, 0, NAN, 1], True),
        ("when: {not: {smoking: Former}}", ".yaml", [1, 0, NAN, NAN], True),
        ("points: [{when: {age: {min: 60}}, add: 2}, {when: {sex: f}, add: -1}]", ".yaml", [2, -1, 1, NAN], False),
        ("member_id,today\n007,3\n007,3\nd,-1\nstranger,9\nb,\n", ".csv", [3, NAN, NAN, -1], False),
        ("subject_id;score\n007;Y\nb;no\nc;TRUE\n", ".csv", [1, 0, 1, NAN], True),
        ("subject_id,score,task\nb,2,Lung\nb,3,liver\nc,4,\n", ".csv", [NAN, 2, 4, NAN], False),
        (
            "subject_id,score,time\nb,2,2014-12-31 18:00\nb,3,2015-01-01\nb,4,2012-01-01\nc,5,2015-01-01\n",
            ".csv",
            [NAN, 2, NAN, NAN],
            False,
        ),
    ],
)
def test_a_comparator_gives_what_was_known_at_the_prediction_time(scores_of, text, suffix, expected, is_yes_no):
    scores = scores_of(text, suffix)
    np.testing.assert_array_equal(scores.values, expected)
    assert scores.is_yes_no == is_yes_no


@pytest.mark.parametrize(
    ("text", "suffix", "message"),
    [
        ("age_and_smokin", "", "Did you mean 'age_and_smoking'"),
        ("missing.csv", "", "no file"),
        ("description: nothing", ".yaml", "exactly one of"),
        ("when: {smokng: current}", ".yaml", "Did you mean 'smoking'"),
        ("when: {smoking: [current, ex]}", ".yaml", "Nobody's smoking is 'ex'"),
        ("when: {smoking: {min: 1}}", ".yaml", "is a number"),
        ("when: {age: 50}", ".yaml", "takes min, max"),
        ("when: {age: {min: 80, max: 50}}", ".yaml", "above its max"),
        ("when: {codes: [J44]}", ".yaml", "SYSTEM/code"),
        ("when: {codes: [ICD9CM/496]}", ".yaml", "no code of ICD9CM"),
        ('when: {codes: ["it\'s/1"]}', ".yaml", "no code of IT'S"),
        ("points: [{when: {sex: f}, add: two}]", ".yaml", "must be a number"),
        ("{tasks: [liver], score: age}", ".yaml", "other tasks than lung"),
        ("subject_id,value\nb,1\n", ".csv", "score or today"),
        ("subject_id,score\n7,1\nb,2\n", ".csv", "leading zeros"),
        ("subject_id,score\nx,1\n", ".csv", "None of the 1 people"),
        ("subject_id,score\nb,high\n", ".csv", "neither numbers"),
        ("subject_id,score\nb,1\nb,2\n", ".csv", "same person and time"),
        ("subject_id,score,time\nb,1,2013-01-01\nc,1,\n", ".csv", "no readable time"),
        ("subject_id,score,time\nb,1,01/02/2013\n", ".csv", "day or the month"),
        ("subject_id,score,time\nb,1,2020-01-01\n", ".csv", "scores none of the 4"),
    ],
)
def test_mistakes_are_refused_by_name(scores_of, text, suffix, message):
    with pytest.raises(UserError, match=f"^Comparator today: .*{message}"):
        scores_of(text, suffix)


def measured(labels, risk, scores, *, weights=1.0, in_gap=0, threshold=0.5, is_yes_no=False, rows_each=1):
    person, year = np.divmod(np.arange(len(risk)), rows_each)
    columns = {"subject_id": person, "prediction_time": year.astype("M8[Y]").astype("M8[us]"), "boolean_value": labels}
    rows = pa.table(columns | {"weight": weights * np.ones(len(risk))})
    cut = len(rows) - in_gap
    versus = Versus(rows[:cut], rows[cut:], Scores(rows, np.array(scores, float), is_yes_no, False, ""), threshold)
    return versus.measure(np.array(risk), np.array(risk) >= threshold, 0, 0)


def test_both_fill_the_same_places_among_the_same_people_with_ties_shared_and_cases_weighted():
    labels = [True, True, False, False, True, False]
    risk = [0.9, 0.8, 0.7, 0.1, 0.2, 0.3]
    weights = np.array([1, 2, 0, 1, 1.5, 1])
    result = measured(labels, risk, [NAN, 1, 5, 3, 3, 3], weights=weights, in_gap=1)
    each = 100_000 / 5
    assert (result["rows"], result["unscored_rows"], result["unscored_cases"]) == (5, 1, 1)
    assert result["places"] == 2 * each
    assert result["found"] == pytest.approx({"model": 2 * each, "comparator": 1.5 / 3 * each, "of": 3.5 * each})
    assert result["found_in_gap"] == pytest.approx({"model": 0, "comparator": each / 3})
    assert result["net_benefit"]["model"] == pytest.approx(2 / 4.5)
    assert result["net_benefit"]["comparator"] == pytest.approx((1.5 - 1) / 3 / 4.5)
    expected = roc_auc_score([1, 0, 1], [1, 3, 3], sample_weight=[2, 1, 1.5])
    assert result["auroc"]["comparator"]["value"] == pytest.approx(expected)
    assert result["more_found"]["low"] < 0 < result["more_found"]["value"]

    rule = measured(labels, risk, [0, 0, 1, 1, 1, 1], is_yes_no=True)
    assert rule["places"] == pytest.approx(4 / 6 * 100_000)
    assert rule["more_found"]["value"] == pytest.approx((2 - 1) / 6 * 100_000)


def test_a_comparator_that_scores_no_case_has_no_interval():
    result = measured([True, False, False], [0.9, 0.1, 0.2], [NAN, 1, 2])
    assert result["more_found"] == {"value": 0, "low": None, "high": None}


@pytest.mark.parametrize("patients", [300, 2000])
def test_the_interval_holds_the_true_gain(patients):
    def gain(size, seed):
        random = np.random.default_rng(seed)
        seen, unseen = np.repeat(random.normal(size=(2, size)), 3, axis=1)
        risk = 1 / (1 + np.exp(4 - seen - unseen))
        return measured(random.random(3 * size) < risk, risk, seen, threshold=0.15, rows_each=3)["more_found"]

    truth = gain(100_000, 1000)["value"]
    held = [each["low"] <= truth <= each["high"] for each in (gain(patients, seed) for seed in range(60))]
    assert np.mean(held) >= 0.9
    assert gain(20_000, 0)["low"] > truth / 2
