"""Unless a test says otherwise, t is 2008-12-31, the gap is 2009 and the outcome window is 2010."""

from dataclasses import replace

import pytest

from catchfm.errors import UserError
from tests.cohort.clinic import BREAST, DEATH, JOINS, LEAVES, LUNG, Clinic, person

T = "2008-12-31"


def test_the_label_at_each_boundary(tmp_path):
    clinic = Clinic(
        tmp_path,
        {
            "late on t": person(f"2008-12-31T23:59 {LUNG}"),
            "first day of gap": person(f"2009-01-01 {LUNG}"),
            "last day of gap": person(f"2009-12-31T23:59 {LUNG}", f"2010-05-01 {LUNG}"),
            "first day of window": person(f"2010-01-01 {LUNG}"),
            "last day of window": person(f"2010-12-31T23:59 {LUNG}"),
            "after window": person(f"2011-01-01 {LUNG}"),
            "thrice on one day": person(*[f"2010-03-01T0{hour}:00 {LUNG}" for hour in range(3)]),
        },
        end="2011-12-31",
    )
    assert clinic.labels() == {
        "first day of window": True,
        "last day of window": True,
        "after window": False,
        "thrice on one day": True,
    }
    rows = clinic.rows()
    assert [rows[name, T]["days_to_diagnosis"] for name in ("first day of window", "after window")] == [366, None]
    in_gap = clinic.named(clinic.cohort().in_gap())
    assert {name for name, t in in_gap if t == T} == {"first day of gap", "last day of gap"}
    assert clinic.cohort().audit["in_gap"] == len(in_gap)


def test_eligibility_at_each_boundary(tmp_path):
    eligible = {
        "18 on t": person(born="1990-12-31"),
        "age and sex unknown": person(born=None, sex=None),
        "dies the day after": person(f"2009-01-01 {DEATH}"),
        "12 months of history": person(since="2007-12-31T15:00"),
        "visit on first day of history": person(since="2004-01-01"),
        "cancer the day after": person(f"2009-01-01 {BREAST}"),
        "skin cancer": person("2006-01-01 ICD9CM/173.3"),
    }
    others = {
        "18 the day after": person(born="1991-01-01"),
        "dies on t": person(f"{T} {DEATH}"),
        "a day short of history": person(since="2008-01-01"),
        "visit a day too early": person(since="2003-12-31T23:00"),
        "cancer on t": person(f"{T} {BREAST}"),
        "no records": person(since=None),
    }
    clinic = Clinic(tmp_path, eligible | others)
    assert set(clinic.labels()) == set(eligible)
    rows = clinic.rows()
    assert rows["18 on t", T]["age"] == 18
    assert [rows["age and sex unknown", T][key] for key in ("age", "sex")] == [None, None]
    for settings in ({"prior_cancer": True}, {"task": "stroke"}):
        assert {name for (name, t), row in clinic.rows(**settings).items() if row["prior_cancer"]} == {"cancer on t"}


def test_loss_of_cover_censors_and_death_does_not(tmp_path):
    joins = f"2005-01-01 {JOINS}"
    clinic = Clinic(
        tmp_path,
        {
            "covered to the end": person(joins, f"2010-12-31 {LEAVES}"),
            "joins again on t": person(joins, f"2006-12-31 {LEAVES}", f"{T} {JOINS}"),
            "seen only before joining": person(f"2008-06-01 {JOINS}", "2008-07-01"),
            "leaves on t": person(joins, f"{T} {LEAVES}"),
            "dies in gap": person(joins, f"2009-02-01 {DEATH}"),
            "dies of it": person(joins, f"2010-02-01 {LUNG}", f"2010-03-01 {DEATH}"),
            "between periods": person(joins, f"2008-12-30 {LEAVES}", f"2009-01-01 {JOINS}"),
            "never covered": person(),
        },
    )
    assert {name: (row["boolean_value"], row["censored"]) for (name, t), row in clinic.rows().items() if t == T} == {
        "covered to the end": (False, False),
        "joins again on t": (False, False),
        "leaves on t": (False, True),
        "dies in gap": (False, False),
        "dies of it": (True, False),
    }


def test_the_data_must_cover_the_whole_window(tmp_path):
    monthly = [f"{year}-{month:02}-05" for year in range(2005, 2011) for month in range(1, 13)]
    patients = {str(number): person(*monthly) for number in range(30)} | {"stray": person("2019-05-05")}
    clinic = Clinic(tmp_path, patients, end=None)
    assert {t for _, t in clinic.rows()} == {"2006-12-31", "2007-12-31", T}
    clinic.data = replace(clinic.data, end="2010-12-30")
    assert max(t for _, t in clinic.rows()) == "2007-12-31"
    assert max(t for _, t in clinic.rows(gap_months=6)) == T
    with pytest.raises(UserError, match="must be a date"):
        clinic.data = replace(clinic.data, end="last year")


def test_outcomes_before_outcomes_from_are_history(tmp_path):
    patients = {"old": person(f"2008-12-31 {LUNG}", f"2009-06-01 {LUNG}"), "new": person(f"2009-01-01 {LUNG}")}
    clinic = Clinic(tmp_path, patients, outcomes_from="2009-01-01")
    assert {key: row["boolean_value"] for key, row in clinic.rows().items()} == {("new", "2007-12-31"): True}
    assert set(clinic.named(clinic.cohort().in_gap())) == {("new", T)}


def test_shifted_dates_follow_each_patient_to_their_own_end(tmp_path):
    patients = {
        "early": person("2112-12-31", born="2050-01-01", since="2109-01-01"),
        "a day short": person("2112-12-30", born="2050-01-01", since="2109-01-01"),
        "late": person(f"2182-03-01 {LUNG}", "2183-01-01", born="2120-01-01", since="2179-01-01"),
        "last seen at diagnosis": person(f"2182-03-01 {LUNG}", born="2120-01-01", since="2179-01-01"),
        "dies": person(f"2151-03-01 {DEATH}", born="2100-01-01", since="2149-01-01"),
    }
    clinic = Clinic(tmp_path, patients, end=None, shifted_dates=True)
    assert {key: (row["boolean_value"], row["censored"]) for key, row in clinic.rows().items()} == {
        ("early", "2110-12-31"): (False, False),
        ("early", "2111-12-31"): (False, True),
        ("early", "2112-12-31"): (False, True),
        ("a day short", "2110-12-31"): (False, True),
        ("a day short", "2111-12-31"): (False, True),
        ("late", "2180-12-31"): (True, False),
        ("last seen at diagnosis", "2180-12-31"): (True, False),
        ("dies", "2150-12-31"): (False, False),
    }
    assert {key: row["boolean_value"] for key, row in clinic.rows(censoring="none").items()} == {
        ("early", "2110-12-31"): False,
        ("late", "2180-12-31"): True,
        ("dies", "2150-12-31"): False,
    }
    with pytest.raises(UserError, match="shifts each patient"):
        clinic.cohort("matched")


@pytest.mark.parametrize(
    ("confirm", "cases"),
    [
        ("none", {"once", "twice in a day", "twice", "registered"}),
        ("second_code", {"twice"}),
        ("registry", {"registered"}),
        ("either", {"twice", "registered"}),
    ],
)
def test_a_confirmed_case_is_dated_at_its_first_code(tmp_path, confirm, cases):
    first = f"2010-12-01 {LUNG}"
    patients = {
        "once": person(first, f"2011-02-01 REGISTRY/{BREAST}"),
        "twice in a day": person(first, "2010-12-01 ICD9CM/162.3"),
        "twice": person(first, "2011-02-01 ICD10CM/C34.10"),
        "registered": person(first, f"2011-02-01 REGISTRY/{LUNG}"),
        "only registered": person(f"2010-02-01 REGISTRY/{LUNG}"),
    }
    known = {"unconfirmed before t": person(f"2008-01-01 {LUNG}"), "on file": person(f"2008-01-01 REGISTRY/{LUNG}")}
    clinic = Clinic(tmp_path, patients | known, end="2011-12-31")
    assert clinic.labels(confirm=confirm) == {name: name in cases for name in patients}


def test_confirming_needs_a_registry(tmp_path):
    with pytest.raises(UserError, match="needs a registry"):
        Clinic(tmp_path, {"a": person()}).cohort(confirm="registry")


def test_a_split_without_cases_is_refused_with_counts(tmp_path):
    patients = {name: person(f"2010-05-01 {LUNG}") for name in "abc"} | {"d": person()}
    clinic = Clinic(tmp_path, patients, splits={"a": "train", "b": "tuning", "c": "held_out", "d": "tuning"})
    clinic.cohort().require_cases()
    with pytest.raises(UserError, match=r"train 0 of 3, tuning 0 of 6.*no patient has the outcome"):
        clinic.cohort(task="liver").require_cases()
    with pytest.raises(UserError, match="no row is left at the step 'First record at least 90 months earlier'"):
        clinic.cohort(min_history_months=90).require_cases()
    with pytest.raises(UserError, match="no row is left at the step 'A 31 December"):
        clinic.cohort(gap_months=120).require_cases()


@pytest.mark.parametrize(("cover", "last_day_too_early"), [([], "2006-12-31"), ([f"2000-01-01 {JOINS}"], "2003-12-31")])
def test_eligible_people_were_seen_within_five_years_with_cover_and_two_without(tmp_path, cover, last_day_too_early):
    next_day = f"{int(last_day_too_early[:4]) + 1}-01-01"
    patients = {"gone": person(*cover, since=last_day_too_early), "here": person(*cover, since=next_day)}
    clinic = Clinic(tmp_path, patients)
    assert set(clinic.labels(seen_within_months=None)) == {"here"}
    assert clinic.rows(seen_within_months=None)["here", T]["days_since_visit"] in (730, 1826)
