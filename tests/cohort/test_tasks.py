from dataclasses import replace
from datetime import date

import pytest

from catchfm.base import recipes
from catchfm.cohort.config import CohortConfig
from catchfm.cohort.tasks import read_task
from catchfm.errors import UserError
from catchfm.sources.icd import TABLES, is_official
from tests.cohort.clinic import Clinic, person

CASES = {
    "lung": """ICD9CM/162 ICD9CM/162.9 ICD9CM/209.21 ICD10CM/C33 ICD10CM/C34.10 ICD10/C34.1 ICD10CM/C7A.090
        SNOMED/254637007 SNOMED/93986008 SNOMED/1""",
    "liver": "ICD9CM/155.0 ICD10CM/C22.0",
    "pancreatic": "ICD9CM/157.0 ICD10CM/C25.9 SNOMED/372003004 SNOMED/2",
    "colorectal": "ICD9CM/153.9 ICD9CM/154.1 ICD10CM/C18.7 ICD10CM/C19 ICD10CM/C20 ICD10CM/C7A.025 SNOMED/93761005",
    "breast": "ICD9CM/174.4 ICD10CM/C50.911 SNOMED/254837009",
    "prostate": "ICD9CM/185 ICD10CM/C61 SNOMED/399068003",
    "ovarian": "ICD9CM/183.0 ICD10CM/C56.9 SNOMED/363443007",
    "uterine": "ICD9CM/179 ICD9CM/182.0 ICD10CM/C54.1 ICD10CM/C55 SNOMED/371973000",
    "stomach": "ICD9CM/151.9 ICD10CM/C16.0 SNOMED/372014001",
    "oesophageal": "ICD9CM/150.5 ICD10CM/C15.9 SNOMED/371984007",
    "kidney": "ICD9CM/189.0 ICD10CM/C64.1 SNOMED/93849006",
    "bladder": "ICD9CM/188.9 ICD10CM/C67.9 SNOMED/399326009",
    "heart_attack": "ICD9CM/410.71 ICD9CM/410.7 ICD10CM/I21.4 ICD10CM/I22.0 SNOMED/22298006",
    "stroke": "ICD9CM/433.11 ICD9CM/434.91 ICD9CM/434.9 ICD9CM/436 ICD10CM/I63.9 ICD10/I64 SNOMED/230690007",
}
NEAR_MISSES = """ICD9Proc/15.5 ICD9Proc/16.2 ICD9CM/015.70 ICD9CM/433.10 ICD9CM/434.90 ICD9CM/435.9 ICD9CM/412
    ICD9CM/410.72 ICD9CM/197.0 ICD10PCS/C2201ZZ ICD10/C22G1ZZ ICD/15734 SNOMED/222980061 SNOMED/162573006 SNOMED/3
    SNOMED/6 SNOMED/7 NHIORDER/162 ICD9CM/154.2 ICD10CM/C21.0 ICD10CM/C53.9 ICD9CM/189.2 ICD10CM/D05.10 ICD10CM/Z85.3
    ICD10CM/C79.11 ICD10CM/C44.91"""
PARENTS = {
    "SNOMED/1": ["SNOMED/93880001"],
    "SNOMED/2": ["ICD10CM/C25.0"],
    "SNOMED/3": ["SNOMED/363358000", "SNOMED/94391008"],
    "ICD9CM/435.9": ["SNOMED/230690007"],
    "SNOMED/6": ["SNOMED/93986008"],
    "SNOMED/7": ["SNOMED/22298006", "SNOMED/1755008"],
    "SNOMED/8": ["Cancer Modifier/OMOP4999"],
    "SNOMED/4": ["SNOMED/363346000"],
    "SNOMED/5": ["SNOMED/363346000", "ICD10CM/C44.91"],
}


@pytest.fixture(scope="module")
def diagnosed(tmp_path_factory):
    codes = " ".join([*CASES.values(), NEAR_MISSES]).split()
    patients = {code: person(f"2010-06-01 {code}") for code in codes}
    return Clinic(tmp_path_factory.mktemp("tasks"), patients, parents=PARENTS)


def cases_of(clinic, task):
    return {name for name, label in clinic.labels(task=str(task), sex="any").items() if label}


@pytest.mark.parametrize("task", CASES)
def test_only_a_tasks_own_codes_make_a_case(diagnosed, task):
    assert cases_of(diagnosed, task) == set(CASES[task].split())


def test_any_cancer_is_every_primary_cancer(diagnosed):
    sites = " ".join(codes for task, codes in CASES.items() if task not in ("heart_attack", "stroke"))
    others = "ICD9CM/154.2 ICD10CM/C21.0 ICD10CM/C53.9 ICD9CM/189.2 SNOMED/6"
    assert cases_of(diagnosed, "any_cancer") == set(f"{sites} {others}".split())


def test_a_personal_history_is_an_earlier_outcome(tmp_path):
    past = ["ICD9CM/V10.3", "ICD10CM/Z85.3", "ICD10CM/Z85.038", "ICD10CM/Z85.828", "ICD10CM/C78.00"]
    clinic = Clinic(tmp_path, {code: person(f"2007-06-01 {code}") for code in past})
    assert set(clinic.labels(task="breast", prior_cancer=True)) == set(past[2:])
    assert set(clinic.labels(task="any_cancer", prior_cancer=True)) == {"ICD10CM/Z85.828"}


@pytest.mark.parametrize(
    ("text", "sex"),
    [
        ("codes: [ICD9CM/185, ICD10CM/C61]", "male"),
        ("codes: [ICD10/C53, ICD9CM/180, SNOMED/363354003]", "female"),
        ("exact: [ICD10CM/C62.90]", "male"),
        ("codes: [SNOMED/399068003]", "male"),
        ("codes: [ICD10CM/C61]\nsex: any", "any"),
        ("codes: [ICD10CM/C50]", "any"),
        ("codes: [ICD10CM/C50]\nsex: F", "female"),
        ("codes: [ICD10CM/C61, ICD10CM/C56]", "any"),
        ("codes: [ICD10CM/C60-C68]", "any"),
        ("codes: [ICD10CM/C6]", "any"),
        ("codes: [ICD10CM/C61, SNOMED/363406005]", "any"),
        ("codes: [ATC/C61]", "any"),
    ],
)
def test_a_task_of_one_sexs_organs_is_for_that_sex(tmp_path, text, sex):
    (tmp_path / "task.yaml").write_text(f"cancer: true\n{text}")
    assert read_task(str(tmp_path / "task.yaml"))["sex"] == sex


def test_what_counts_as_a_malignancy(tmp_path):
    malignant = """ICD9CM/140.0 ICD9CM/208.91 ICD9CM/209.00 ICD9CM/209.36 ICD9CM/209.70 ICD9CM/V10.3 ICD10CM/C7A.00
        ICD10CM/C4A.0 ICD10/C50.9 ICD10CM/Z85.3 SNOMED/4 SNOMED/363406005 SNOMED/372003004
        ICD10CM/Z85.820 ICD10CM/C7B.02 SNOMED/6 SNOMED/8""".split()  # noqa: SIM905
    others = """ICD9CM/139.8 ICD9CM/173.31 ICD9CM/209.40 ICD9CM/209.69 ICD9CM/210.0 ICD9CM/233.0 ICD9CM/V16.1
        ICD10CM/C44.91 ICD10CM/D05.10 ICD10PCS/C2201ZZ ATC/C09AA02 SNOMED/5
        ICD9CM/V10.83 ICD10CM/Z85.828 ICD10CM/CHEMO""".split()  # noqa: SIM905
    clinic = Clinic(tmp_path, {code: person(f"2007-06-01 {code}") for code in malignant + others}, parents=PARENTS)
    assert set(clinic.labels()) == set(others)


def test_a_users_task_is_read_again_when_edited(diagnosed, tmp_path):
    recipe = tmp_path / "mine.yaml"
    recipe.write_text("cancer: false\ncodes: [icd9cm/433-434]\nexcept: [ICD9CM/43311]")
    assert cases_of(diagnosed, recipe) == {"ICD9CM/433.10", "ICD9CM/434.90", "ICD9CM/434.91", "ICD9CM/434.9"}
    recipe.write_text('cancer: false\ncodes: [NHIORDER/162, "X/\'; DROP TABLE codes"]')
    assert cases_of(diagnosed, recipe) == {"NHIORDER/162"}
    for pattern in ("433.x1", "433*", "434-433", "43-434"):
        recipe.write_text(f"cancer: false\ncodes: [ICD9CM/{pattern}]")
        with pytest.raises(UserError, match="start of a code"):
            cases_of(diagnosed, recipe)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cancer: true\ncodes: [162]", "SYSTEM/code"),
        ("cancer: true\ncodes: ICD9CM/162", "a list"),
        ("cancer: true", "`codes`"),
        ("codes: [ICD9CM/162]", "cancer: true"),
        ("cancer: true\ncode: [ICD9CM/162]", "Did you mean 'codes'"),
    ],
)
def test_a_faulty_task_is_refused(tmp_path, text, message):
    (tmp_path / "task.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        read_task(str(tmp_path / "task.yaml"))


@pytest.mark.parametrize(
    "settings",
    [
        {"gap_months": -1},
        {"horizon_months": 0},
        {"confirm": "yes"},
        {"split_fractions": [60, 20, 20]},
        {"pretrain_fraction": 1},
        {"labels": "labels.parquet", "sampling": "matched"},
        {"controls_never": "neoplasm"},
        {"sex": "both"},
        {"max_age": 10},
        {"require": ["162"]},
        {"task": [["lung"]]},
    ],
)
def test_a_faulty_setting_is_named(settings):
    with pytest.raises(UserError, match=next(iter(settings))):
        CohortConfig(**settings)


def test_only_what_is_true_of_the_person_is_an_outcome_or_an_earlier_cancer(tmp_path):
    unproven = [
        qualifier + code
        for qualifier in ("SUSPECTED/", "FAMILY/", "RULED_OUT/")
        for code in ("ICD10CM/C3490", "ICD9CM/174.9", "SNOMED/1", "SNOMED/4")
    ]
    past = ["HISTORY/ICD10CM/C34.90", "HISTORY/ICD9CM/174.9", "HISTORY/SNOMED/1", "HISTORY/SNOMED/4"]
    harmless = [*unproven, "HISTORY/ICD10CM/C44.91", "HISTORY/ICD10CM/I10"]
    earlier = {f"earlier {code}": person(f"2007-06-01 {code}") for code in harmless + past}
    later = {f"later {code}": person(f"2010-06-01 {code}") for code in harmless + past}
    labels = Clinic(tmp_path, earlier | later, parents=PARENTS).labels()
    assert not any(labels.values())
    assert {name for name in labels if name in earlier} == {f"earlier {code}" for code in harmless}


def test_an_old_infarction_makes_a_later_one_no_first(tmp_path):
    past = ["ICD9CM/412", "ICD9CM/410.72", "ICD10CM/I25.2", "SNOMED/7", "HISTORY/ICD10CM/I21.4"]
    patients = {code: person(f"2007-06-01 {code}", "2010-06-01 ICD9CM/410.71") for code in [*past, "ICD9CM/413.9"]}
    assert Clinic(tmp_path, patients, parents=PARENTS).labels(task="heart_attack") == {"ICD9CM/413.9": True}


def test_an_exact_entry_takes_nothing_below_it(diagnosed, tmp_path):
    (tmp_path / "mine.yaml").write_text("cancer: false\nexact: [ICD-9-CM/162, ICD9/4349, SCT/93880001]")
    assert cases_of(diagnosed, tmp_path / "mine.yaml") == {"ICD9CM/162", "ICD9CM/434.9"}


def test_a_saved_recipe_without_the_later_keys_still_rules(tmp_path):
    clinic = Clinic(tmp_path, {"well": person("2010-06-01"), "ill": person("2010-06-01 ICD9CM/162.9")})
    saved = {"task": "lung", "description": "lung cancer", "cancer": False, "codes": ["ICD9CM/162"], "except": []}
    rows, _ = clinic.eligible(date(2010, 12, 31), replace(CohortConfig(), outcome=saved))
    assert rows["source_id"].to_pylist() == ["well"]


@pytest.mark.parametrize("task", recipes.shipped("task"))
def test_a_shipped_tasks_icd_codes_are_in_the_official_tables(task):
    recipe = read_task(task)
    codes = [code.split("/") for key in ("codes", "exact", "except", "history") for code in recipe[key]]
    ends = [(system, end) for system, value in codes if system in TABLES for end in value.split("-")]
    lacking = {value for system, value in ends if not is_official(system, value)}
    assert lacking <= {"C97", "I64", "I69.4"}  # WHO's, and not in the clinical modification
