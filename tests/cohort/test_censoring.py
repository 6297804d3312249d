from datetime import date

import numpy as np
import pyarrow as pa
import pytest
from lifelines import AalenJohansenFitter

from catchfm.cohort.build import load_cohort
from catchfm.cohort.censoring import MAX_WEIGHT, Censoring, days_in
from catchfm.cohort.config import SPLITS
from catchfm.config import load_config
from catchfm.sources.convert import load_events
from tests.cohort.clinic import DEATH, JOINS, LEAVES, LUNG, Clinic, person

T = "2008-12-31"
HORIZONS = {12: 365, 24: 730, 60: 1826}


def invented(count, leaving, ages=(30, 90), sexes="FM"):
    """Rows as they are seen, and each one's true day of diagnosis. The data ends 2 to 7 years after t."""
    random = np.random.default_rng(0)
    age = random.uniform(*ages, count)
    sex = random.choice(list(sexes), count)
    old = np.exp((age - 60) / 25)
    outcome, death, leaves = (
        np.ceil(random.exponential(365 / rate)) for rate in (0.03 * old, 0.05 * old, leaving * old * (1 + (sex == "M")))
    )
    outcome[outcome > death] = np.inf
    end = np.minimum(leaves, random.choice([730, 1095, 1826, 2556], count))
    rows = {"prediction_time": np.full(count, np.datetime64(T, "us")), "age": age, "sex": sex, "days_to_end": end}
    rows |= {
        "days_to_outcome": pa.array(outcome, mask=outcome > end),
        "days_to_death": pa.array(death, mask=death > end),
    }
    return pa.table(rows), outcome


def incidence(censoring, rows, months):
    labels = censoring.at(rows, months)
    return np.average(labels.boolean_value, weights=labels.weight)


def test_weights_give_the_aalen_johansen_estimate():
    rows, _ = invented(3000, 0.2, ages=(60, 65), sexes="F")
    times = np.stack([rows[f"days_to_{name}"].to_numpy() for name in ("outcome", "death", "end")])
    kinds = np.array([1, 2, 0])[np.nanargmin(times, 0)]
    # Events come before a loss on the same day, and the reference takes no ties.
    days = np.nanmin(times, 0) - np.where(kinds, 0.5, 0.2) + np.linspace(0, 0.1, len(rows))
    reference = AalenJohansenFitter(calculate_variance=False).fit(days, kinds, event_of_interest=1)
    for months, horizon in HORIZONS.items():
        expected = reference.cumulative_density_.loc[:horizon].iloc[-1, 0]
        assert incidence(Censoring.fit(rows), rows, months) == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize(("months", "days"), HORIZONS.items())
def test_leaving_that_depends_on_age_and_sex_is_allowed_for(months, days):
    rows, outcome = invented(80_000, 0.16)
    censoring = Censoring.fit(rows[:40_000])
    assert censoring.at(rows, 12).censored.mean() == pytest.approx(0.25, abs=0.03)
    assert incidence(censoring, rows[40_000:], months) == pytest.approx(np.mean(outcome[40_000:] <= days), rel=0.06)


def test_weights_are_bounded_and_reach_strata_that_were_never_seen():
    censoring = Censoring.fit(invented(200, 1.5, ages=(60, 65), sexes="F")[0])
    labels = censoring.at(invented(2000, 0.1)[0], 60)
    assert labels.weight.max() == MAX_WEIGHT
    assert labels.weight[~labels.censored].min() >= 1
    assert not labels.weight[labels.censored].any()


def test_months_are_clipped_to_their_end():
    times = np.array(["2008-01-31", "2008-02-29", "2007-12-31"], "M8[D]")
    assert days_in(times, 1).tolist() == [29, 29, 31]
    assert days_in(times, 12).tolist() == [366, 365, 366]


def test_what_is_seen_before_and_after_leaving(tmp_path):
    joins, leaves = f"2005-01-01 {JOINS}", f"2009-06-30 {LEAVES}"
    patients = {
        "diagnosed after leaving": person(joins, leaves, f"2009-07-01 {LUNG}"),
        "diagnosed after joining again": person(joins, leaves, f"2010-01-01 {JOINS}", f"2010-02-01 {LUNG}"),
        "leaves after diagnosis": person(joins, f"2010-01-01 {LUNG}", f"2010-01-01 {LEAVES}"),
        "cover closed for a death": person(joins, leaves, f"2009-07-20 {DEATH}"),
        "dies long after leaving": person(joins, leaves, f"2010-07-20 {DEATH}"),
    }
    clinic = Clinic(tmp_path, patients, inferred_cover=False)
    columns = ("boolean_value", "censored", "days_to_outcome", "days_to_death", "days_to_end")
    assert {name: tuple(map(row.get, columns)) for (name, t), row in clinic.rows().items() if t == T} == {
        "diagnosed after leaving": (False, True, None, None, 181),
        "diagnosed after joining again": (False, True, None, None, 181),
        "leaves after diagnosis": (True, False, 366, None, 366),
        "cover closed for a death": (False, False, None, 201, 201),
        "dies long after leaving": (False, True, None, None, 181),
    }
    assert all((row["weight"] == 0) == row["censored"] for row in clinic.rows().values())
    again = clinic.cohort().follow_up().to_pylist()[1]
    assert (again["breaks"], again["followed_to"]) == ([date(2009, 6, 30)], date(2010, 12, 31))

    assert {row["weight"] for row in clinic.rows(censoring="none").values()} == {1}
    assert clinic.labels(censoring="none") == {
        name: "again" in name or "diagnosis" in name for name in list(patients)[1:]
    }


def test_held_out_patients_shape_no_weight(tmp_path):
    stays, leaves = person(f"2005-01-01 {JOINS}"), person(f"2005-01-01 {JOINS}", f"2009-06-30 {LEAVES}")
    splits = {"a": "train", "b": "tuning", "c": "held_out", "d": "held_out"}
    clinic = Clinic(tmp_path, {"a": stays, "b": stays, "c": stays, "d": leaves}, splits=splits, inferred_cover=False)
    assert {row["weight"] for (name, _), row in clinic.rows().items() if name != "d"} == {1}


def simulated(cache, **mess):
    overrides = {"data.patients": 6000, "data.cache": cache, "cohort.task": "any_cancer", "data.simulator.mess": mess}
    config = load_config(None, overrides, with_model=False)
    cohort = load_cohort(load_events(config.data), config.data, config.cohort)
    return cohort, pa.concat_tables(part(split) for part in (cohort.rows, cohort.in_gap) for split in SPLITS)


@pytest.mark.parametrize("cover", [False, True])
def test_a_silence_is_leaving_only_where_people_leave(tmp_path, cover):
    followed, all_rows = simulated(tmp_path, cover=cover)
    assert followed.audit["patients_left_silently"] == 0
    assert cover or set(all_rows["weight"].to_pylist()) == {1}
    _, rows = simulated(tmp_path, cover=cover, leavers=0.25)
    for months in HORIZONS:
        expected = incidence(Censoring.fit(all_rows), all_rows, months)
        assert incidence(Censoring.fit(rows), rows, months) == pytest.approx(expected, rel=0.1)
