import json
from dataclasses import asdict, replace
from datetime import date

import pytest

from catchfm.cohort.build import eligible, population_config
from catchfm.cohort.config import CohortConfig
from catchfm.errors import UserError
from tests.cohort.clinic import BREAST, DEATH, JOINS, LEAVES, LUNG, Clinic, design, person

DAY = date(2010, 6, 30)


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    patients = {
        "well": person("2010-01-01", "2010-12-01"),
        "diagnosed next day": person("2010-01-01", f"2010-07-01 {LUNG}"),
        "unborn": person(born="2010-08-01", since="2010-08-02"),
        "no records": person(since=None),
        "child": person(born="2000-01-01"),
        "dead": person(f"2010-06-30 {DEATH}"),
        "new": person(since="2009-07-01"),
        "gone": person(),
        "diagnosed": person(f"2010-06-30 {LUNG}"),
        "survivor": person(f"2009-01-01 {BREAST}"),
    }
    return Clinic(tmp_path_factory.mktemp("scoring"), patients, splits={"gone": "train"}, end=None)


def test_everyone_is_eligible_or_has_one_reason(clinic):
    rows, reasons = clinic.eligible(DAY)
    assert rows["source_id"].to_pylist() == ["well", "diagnosed next day"]
    assert (rows["last_day"].to_pylist(), rows["visits"].to_pylist()) == ([DAY] * 2, [2, 2])
    assert clinic.eligible(DAY, design(history_months=60))[0]["visits"].to_pylist() == [1, 1]
    assert reasons == {
        "no record yet": 2,
        "under 18": 1,
        "died": 1,
        "under 12 months of history": 1,
        "no visit in the last 60 months": 1,
        "already diagnosed": 1,
        "earlier cancer": 1,
    }


def test_each_person_who_is_left_out_has_their_reason(clinic):
    _, left_out = eligible(clinic.events, clinic.data, design(), DAY)
    reasons = {row["source_id"]: row["reason"] for row in left_out.to_pylist()}
    assert len(reasons) == 8
    assert (reasons["child"], reasons["survivor"]) == ("under 18", "earlier cancer")


def test_scoring_describes_a_person_as_the_cohort_does(tmp_path):
    clinic = Clinic(tmp_path, {"a": person("2008-12-31T10:00", "2009-01-01", f"2010-02-02 {LUNG}")})
    (row,) = clinic.eligible(date(2008, 12, 31))[0].drop_columns("source_id").to_pylist()
    assert row.items() < clinic.rows()["a", "2008-12-31"].items()


def test_a_saved_config_has_the_population_rules_and_needs_no_recipe(clinic, tmp_path):
    recipe = tmp_path / "task.yaml"
    recipe.write_text("cancer: true\ncodes: [ICD9CM/162]")
    saved = json.dumps(asdict(population_config(design("catchfm_paper", task=str(recipe)))))
    recipe.unlink()
    config = CohortConfig(**json.loads(saved))
    assert clinic.eligible(DAY, config) == clinic.eligible(DAY, design(history_months=60))
    assert "survivor" in clinic.eligible(DAY, replace(config, task="stroke"))[0]["source_id"].to_pylist()


def test_a_day_that_makes_no_sense_is_refused(clinic):
    with pytest.raises(UserError, match="a day from 2005-03-01 to 2010-12-31"):
        clinic.eligible(date(1999, 1, 1))
    with pytest.raises(UserError, match="complete only up to 2010-12-31"):
        clinic.eligible(date(2030, 1, 1))
    with pytest.raises(UserError, match=r"after data\.end"):
        clinic.eligible(DAY, end="2009-12-31")
    assert clinic.eligible(date(2011, 1, 15))[0]["source_id"].to_pylist() == ["well", "new"]


def test_shifted_dates_are_scored_at_the_last_visit(tmp_path):
    patients = {"a": person("2110-04-04", since="2105-01-01"), "b": person("2180-08-08T10:00", since="2175-01-01")}
    clinic = Clinic(tmp_path, patients, end=None, shifted_dates=True)
    assert set(clinic.named(clinic.eligible("last")[0])) == {("a", "2110-04-04"), ("b", "2180-08-08")}
    with pytest.raises(UserError, match="--as-of last"):
        clinic.eligible(date(2110, 12, 31))


def test_at_the_last_visit_only_those_who_are_still_here_are_scored(tmp_path):
    patients = {
        "here": person("2010-03-01"),
        "died later": person("2010-03-01", f"2010-09-01 {DEATH}"),
        "died after the end": person("2010-03-01", f"2011-02-01 {DEATH}"),
        "long unseen": person("2008-12-31"),
    }
    rows, reasons = Clinic(tmp_path, patients).eligible("last", CohortConfig())
    assert (rows["source_id"].to_pylist(), rows["last_day"].to_pylist()) == (["here"], [date(2010, 3, 1)])
    assert reasons == {"died": 2, "no visit in the last 24 months": 1}


def test_periods_that_only_span_the_records_are_not_cover(tmp_path):
    patients = {
        f"seen in month {month}": person(f"2005-03-01 {JOINS}", f"2010-{month:02}-10", f"2010-{month:02}-10 {LEAVES}")
        for month in range(1, 13)
    }
    clinic = Clinic(tmp_path, patients)
    assert len(clinic.eligible(date(2010, 12, 31))[0]) == 12
    assert clinic.eligible(date(2010, 12, 31), inferred_cover=False)[1] == {"not covered": 12}


def test_labels_from_a_file_bring_only_the_outcome_that_is_named(clinic):
    unnamed, named = (design(labels="labels.parquet", task=task) for task in (None, "lung"))
    listed = [set(clinic.eligible(DAY, config)[0]["source_id"].to_pylist()) for config in (unnamed, named)]
    assert listed[0] - listed[1] == {"diagnosed", "survivor"}
