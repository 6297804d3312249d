"""The rules that a config or a task adds, in training and scoring alike."""

from dataclasses import replace
from datetime import date

import pytest

from catchfm.cohort.build import population_config
from catchfm.errors import UserError
from tests.cohort.clinic import Clinic, design, person

T = date(2008, 12, 31)
SMOKES, FRAIL, PROSTATE = "ICD10CM/F17.210", "ICD10CM/R54", "ICD10CM/C61"
RULES = {"max_age": 74, "sex": "M", "require": ["ICD10CM/F17", "ICD9CM/305.1"], "exclude": [FRAIL]}


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    smokes = f"2006-01-01 {SMOKES}"
    patients = {
        "a day short of 75": person(smokes, born="1934-01-01", sex="M"),
        "smokes from t": person(f"{T} {SMOKES}", f"2010-12-31 {PROSTATE}", sex="M"),
        "frail after t": person(smokes, f"2009-01-01 {FRAIL}", sex="M"),
        "75 on t": person(smokes, born="1933-12-31", sex="M"),
        "smokes after t": person(f"2009-01-01 {SMOKES}", sex="M"),
        "father smokes": person(f"2006-01-01 FAMILY/{SMOKES}", sex="M"),
        "frail on t": person(smokes, f"{T} {FRAIL}", sex="M"),
        "woman": person(smokes),
        "sex unknown": person(smokes, sex=None),
    }
    return Clinic(tmp_path_factory.mktemp("rules"), patients)


@pytest.mark.parametrize("name", ["population", "matched"])
def test_the_same_people_are_measured_and_scored(clinic, name):
    expected = {"a day short of 75", "smokes from t", "frail after t"}
    cohort = clinic.cohort(name, task="prostate", controls="random", **RULES)
    assert {who for who, t in clinic.named(cohort.population("held_out")) if t == str(T)} == expected
    if cohort.case_control:  # whose t is a year later
        assert {who for who, _ in clinic.named(cohort.rows("held_out"))} == {"smokes from t", "smokes after t"}
    steps = {step["step"] for step in cohort.audit["attrition"]}
    assert {"Aged 74 or younger", "A required code so far", "No excluded code so far", "Of known sex", "Male"} <= steps

    rows, reasons = clinic.eligible(T, design(name, **RULES))
    assert set(rows["source_id"].to_pylist()) == expected
    assert reasons == {"over 74": 1, "no required code": 2, "excluded code": 1, "sex unknown": 1, "not male": 1}


def test_a_tasks_sex_holds_unless_the_config_or_a_stored_model_says_otherwise(clinic):
    assert set(clinic.labels(task="ovarian")) == {"woman"}
    assert set(clinic.labels(task="ovarian", sex="any")) == set(clinic.names)
    stored = population_config(design(task="ovarian"))
    assert len(clinic.eligible(T, stored)[0]) == 1
    stored = replace(stored, outcome={key: value for key, value in stored.outcome.items() if key != "sex"})
    assert len(clinic.eligible(T, stored)[0]) == len(clinic.names)


def test_a_rule_that_the_records_cannot_answer_is_refused(tmp_path):
    clinic = Clinic(tmp_path, {"a": person(sex=None, born=None)})
    with pytest.raises(UserError, match=r"prostate is for male patients only.*cohort.sex=any"):
        clinic.cohort(task="prostate")
    with pytest.raises(UserError, match="max_age needs ages"):
        clinic.cohort(max_age=80)
