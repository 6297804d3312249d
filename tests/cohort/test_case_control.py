from collections import defaultdict

import pytest

from tests.cohort.clinic import BREAST, DEATH, JOINS, LEAVES, LUNG, Clinic, person

INDEX, T = "2009-07-15", "2008-07-15"
CASE = person(f"{INDEX} {LUNG}")


def controls(clinic, name="matched", **settings):
    rows = clinic.rows(name, **{"controls_per_case": 100} | settings)
    return {name for (name, _), row in rows.items() if not row["boolean_value"]}


def test_matching_at_each_boundary(tmp_path):
    """The case is 58 at t."""
    alike = {
        "just 56": person(INDEX, born="1952-07-15"),
        "nearly 61": person(INDEX, born="1947-07-16"),
        "visit 30 days before": person("2009-06-15"),
        "visit 30 days after": person("2009-08-14"),
        "a year more history": person(INDEX, since="2004-03-01"),
        "benign neoplasm": person(INDEX, "2006-01-01 ICD9CM/211.3"),
        "other cancer after t": person(INDEX, f"2008-07-16 {BREAST}"),
        "diagnosed after the data ends": person(INDEX, f"2011-07-16 {LUNG}"),
    }
    unlike = {
        "nearly 56": person(INDEX, born="1952-07-16"),
        "just 61": person(INDEX, born="1947-07-15"),
        "age unknown": person(INDEX, born=None),
        "male": person(INDEX, sex="M"),
        "visit 31 days before": person("2009-06-14"),
        "visit 31 days after": person("2009-08-15"),
        "longer history": person(INDEX, since="2004-02-29"),
    }
    ineligible = {
        "cancer on t": person(INDEX, f"{T} {BREAST}"),
        "dead at index": person("2009-07-01", f"2009-07-14 {DEATH}"),
        "another split": person(INDEX),
    }
    patients = {"case": CASE} | alike | unlike | ineligible
    clinic = Clinic(tmp_path, patients, splits=dict.fromkeys(patients, "train") | {"another split": "tuning"})
    assert set(clinic.rows("matched")) == {(name, T) for name in ["case", *alike]}
    assert controls(clinic, controls="random") == set(alike | unlike)
    assert controls(clinic, match_visit_days=None) == {*alike, "visit 31 days before", "visit 31 days after"}
    assert len(controls(clinic, controls_per_case=3)) == 3
    assert clinic.rows("matched", gap_months=6)["case", "2009-01-15"]["days_to_diagnosis"] == 181
    assert clinic.rows("matched", gap_months=0)["case", "2009-07-14"]["visits"] == 1


def test_a_control_may_become_a_case_and_unmatched_cases_are_counted(tmp_path):
    patients = {"case": CASE, "next day": person(f"2009-07-16 {LUNG}"), "well": person(INDEX)}
    clinic = Clinic(tmp_path, patients | {"alone": person(f"{INDEX} {LUNG}", sex="M")})
    assert {key: row["boolean_value"] for key, row in clinic.rows("matched").items()} == {
        ("case", T): True,
        ("next day", T): False,
        ("well", T): False,
        ("next day", "2008-07-16"): True,
        ("well", "2008-07-16"): False,
    }
    audit = clinic.cohort("matched").audit
    assert [step["rows"] for step in audit["attrition"][-3:]] == [3, 2, 5]
    assert audit["unmatched_cases"] == 1


def test_cases_of_one_day_share_out_their_controls_by_the_seed(tmp_path):
    patients = {f"case {n}": CASE for n in range(3)} | {f"well {n}": person(INDEX) for n in range(200)}
    clinic = Clinic(tmp_path / "a", patients)
    sets = defaultdict(list)
    for row in clinic.rows("matched").values():
        sets[row["match_id"]].append(row["boolean_value"])
    assert [sorted(labels) for labels in sets.values()] == [[False] * 10 + [True]] * 3
    assert clinic.rows("matched") == Clinic(tmp_path / "b", patients).rows("matched")
    assert clinic.rows("matched").keys() != clinic.rows("matched", seed=1).keys()
    assert len(controls(clinic)) == 200


def test_the_walk_reaches_the_one_match_among_many(tmp_path):
    patients = {"case": CASE, "match": person(INDEX)} | {str(number): person() for number in range(1023)}
    clinic = Clinic(tmp_path, patients)
    assert [controls(clinic, controls_per_case=1, seed=seed) for seed in range(3)] == [{"match"}] * 3


def test_skipping_to_the_visitors_of_the_day_draws_the_same_controls_as_the_whole_walk(tmp_path):
    days = [INDEX, "2009-08-15", "2009-09-15"]
    patients = {f"case {n}": person(f"{days[n % 2]} {LUNG}", born=f"195{n}-01-01") for n in range(6)}
    patients |= {str(n): person(days[min(n % 41, 2)], born=f"195{n % 4}-01-01") for n in range(2500)}
    clinic = Clinic(tmp_path, patients | {"nobody alike": person(f"{INDEX} {LUNG}", sex="M")})
    same_day, near = (clinic.rows("matched", match_visit_days=days, reuse_controls=False) for days in (0, 1))
    assert same_day == near
    assert len(same_day) == 6 * 11


def test_catchfm_paper(tmp_path):
    patients = {
        "reoccurred": person(f"2006-01-01 {BREAST}", f"{INDEX} {LUNG}"),
        "same day": person(INDEX),
        "same age": person(INDEX, born="1949-07-16"),
        "a year older": person(INDEX, born="1949-07-15"),
        "next day": person("2009-07-16"),
        "later neoplasm": person(INDEX, "2010-01-01 ICD9CM/239.0"),
        "longer lifetime": person(INDEX, "2010-07-16"),
        "man": person(f"{INDEX} {LUNG}", sex="M"),
        "only loosely alike": person("2009-07-20", sex="M"),
    }
    clinic = Clinic(tmp_path, patients)
    assert controls(clinic, "catchfm_paper", widen=0) == {"same day", "same age"}
    assert controls(clinic, "catchfm_paper") == {"same day", "same age", "only loosely alike"}
    assert clinic.cohort("catchfm_paper").audit["widened_cases"] == 1
    assert clinic.rows("catchfm_paper")["reoccurred", T]["prior_cancer"]


def test_lumic_paper(tmp_path):
    yearly, joins = ["2006-07-15", "2007-07-15", "2009-07-14"], f"2006-07-15 {JOINS}"
    patients = {
        "case": person(joins, *yearly, f"{INDEX} {LUNG}", "2010-01-01"),
        "reoccurred": person(joins, *yearly, f"2005-06-01 {BREAST}", f"{INDEX} {LUNG}"),
        "control": person(joins, *yearly, "2010-02-02"),
        "stray date": person(joins, *yearly, "2010-02-02", "2031-01-01"),
        "other cancer": person(joins, *yearly, f"2010-02-02 {BREAST}"),
        "year without a visit": person(joins, "2006-07-15", "2007-07-14", "2008-07-15", f"{INDEX} {LUNG}"),
        "joined a day late": person(f"2006-07-16 {JOINS}", *yearly, f"{INDEX} {LUNG}"),
        "break in cover": person(joins, f"2008-01-01 {LEAVES}", f"2008-02-01 {JOINS}", *yearly, INDEX),
        "17": person(joins, *yearly, INDEX, born="1992-01-01"),
    }
    for name in ("control", "stray date", "other cancer"):
        patients[name].append(("2008-06-01", "ICD9CM/460"))
    assert {key: row["boolean_value"] for key, row in Clinic(tmp_path, patients).rows("lumic_paper").items()} == {
        ("case", "2009-07-14"): True,
        ("reoccurred", "2009-07-14"): True,
        ("control", "2010-02-01"): False,
        ("stray date", "2010-02-01"): False,
    }


@pytest.mark.parametrize(("name", "history_months"), [("matched", 60), ("catchfm_paper", 60), ("lumic_paper", 36)])
def test_the_population_behind_a_design_has_the_default_rules(tmp_path, name, history_months):
    patients = {
        "case": CASE,
        "well": person(INDEX),
        "child": person(INDEX, born="2000-01-01"),
        "survivor": person(f"2005-04-01 {BREAST}"),
    }
    clinic = Clinic(tmp_path, patients)
    population = clinic.cohort(history_months=history_months)
    assert clinic.cohort(name).population("held_out") == population.rows("held_out")
    assert clinic.cohort(name).in_gap() == population.in_gap()
    assert population.rows("held_out").num_rows >= 3
