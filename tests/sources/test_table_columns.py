"""Which of a table's columns are read, and as what."""

import pytest

from catchfm.config import load_config
from catchfm.errors import UserError
from tests.sources.reading import converted, listed
from tests.sources.test_table import HEADER, parquet

VISIT = "2010-03-14 ICD10CM/C34.90"


def read(tmp_path, headers, *rows, **settings):
    """The events of one patient whose visit has these further columns."""
    text = f"subject_id,time,code,{headers}\n" + "".join(f"P77,2010-03-14,ICD10CM/C34.90,{row}\n" for row in rows)
    return listed(converted(tmp_path, "table", {"a.csv": text}, **settings))["P77"]


@pytest.mark.parametrize(
    "headers",
    ["Birth Year,Date of Death,patient_sex", "YOB,DOD,Sex at birth", "PatientBirthDate,DeathDate,GENDER_CD"],
)
def test_birth_death_and_sex_are_found_under_their_usual_headers(tmp_path, headers):
    expected = ["Gender/F", "1950-01-01 MEDS_BIRTH", VISIT, "2010-05-01 MEDS_DEATH"]
    assert read(tmp_path, headers, "1950,2010-05-01,F") == expected


@pytest.mark.parametrize(
    ("header", "column"),
    [("is_deceased", "death_date"), ("DOB masked", "birth_date"), ("isFemale", "sex"), ("rule_out_flag", "status")],
)
def test_a_column_that_looks_like_a_fact_is_refused_until_it_is_turned_off(tmp_path, header, column):
    with pytest.raises(UserError, match=f"Column {header} .*data.columns.{column}=null"):
        read(tmp_path, header, "1")
    assert read(tmp_path, header, "1", columns={column: None}) == [VISIT]


def test_columns_that_only_share_a_word_with_a_fact_are_ignored(tmp_path):
    assert read(tmp_path, "birth_weight,provider_gender,deadline,status,code2", "3200,F,soon,paid,") == [VISIT]


def test_a_column_is_turned_off_or_listed_on_the_command_line(tmp_path):
    columns = load_config(None, ["data.columns.sex=null", "data.columns.code=[code,dx]"], with_model=False).data.columns
    assert read(tmp_path, "sex,dx", "F,ICD10CM/I10", columns=columns) == [VISIT, "2010-03-14 ICD10CM/I10"]
    for columns in ({"time": None}, {"time": ["a", "b"]}):
        with pytest.raises(UserError, match=r"data\.columns\.time"):
            read(tmp_path, "a,b", "1,2", columns=columns)


def test_a_further_column_of_codes_is_listed_or_ignored_by_name(tmp_path):
    files = {"a.csv": "subject_id,time,dx1,dx2,DX_3\n1,2010-03-14,,I10,C3490\n"}
    settings = {"system": "ICD10CM", "columns": {"code": ["dx1", "dx2"]}}
    with pytest.raises(UserError, match=r"Column DX_3 .* further codes"):
        converted(tmp_path, "table", files, **settings)
    events = converted(tmp_path, "table", files, **settings, ignore_columns=["dx 3"])
    assert listed(events) == {"1": ["2010-03-14 ICD10CM/I10"]}


@pytest.mark.parametrize(
    ("qualifier", "statuses"),
    [
        ("", ["confirmed", "Active", ""]),
        ("SUSPECTED/", ["Rule-out", "R/O", "provisional", "unconfirmed", "Possible diagnosis of"]),
        ("RULED_OUT/", ["refuted", "ruled_out", "entered-in-error", "No history of"]),
        ("FAMILY/", ["Family history of", "FHx"]),
        ("HISTORY/", ["History of", "personal history"]),
    ],
)
def test_a_status_qualifies_the_code(tmp_path, qualifier, statuses):
    assert read(tmp_path, "Status", *statuses) == [f"2010-03-14 {qualifier}ICD10CM/C34.90"]


def test_the_status_of_a_diagnosis_wins_and_must_be_understood(tmp_path):
    suspected = ["2010-03-14 SUSPECTED/ICD10CM/C34.90"]
    assert read(tmp_path, "status,verificationStatus", "final,differential") == suspected
    with pytest.raises(UserError, match=r"Column dx_status .*data\.statuses"):
        read(tmp_path, "dx_status", "V")
    assert read(tmp_path, "dx_status", "V", statuses={"v": "suspected"}) == suspected


@pytest.mark.parametrize("day", ["0001-01-01", "1/1/1753", "1899-12-30", "1900-01-01", "2099-12-31", "12/31/9999"])
def test_a_placeholder_is_no_birth_and_no_death(tmp_path, day):
    assert read(tmp_path, "birth_date,death_date", f"{day},{day}", date_format="%m/%d/%Y") == [VISIT]


def test_folders_name_the_columns_that_their_files_lack(tmp_path):
    files = {
        "system=ICD9CM/sex=F/a.parquet": parquet(subject_id=[1], time=["2010-03-14"], code=["41000"]),
        "system=CPT4/sex=__HIVE_DEFAULT_PARTITION__/a.csv": HEADER + "2,2010-03-14,41000\n",
        "time=2010-03-14 09%3A30/a.csv": "subject_id,code\n3,X\n",
    }
    assert listed(converted(tmp_path, "table", files)) == {
        "1": ["Gender/F", "2010-03-14 ICD9CM/410.00"],
        "2": ["2010-03-14 CPT4/41000"],
        "3": ["2010-03-14 09:30:00 X"],
    }


def test_a_header_of_thousands_of_long_names_is_read(tmp_path):
    further = "".join(f"a_long_column_name_{number:05}," for number in range(3000))
    text = further + HEADER.strip() + ",note\n" + "," * 3000 + '1,2010-03-14,ICD10CM/C34.90,"two\nlines"\n'
    assert listed(converted(tmp_path, "table", {"a.csv": text})) == {"1": [VISIT]}


def test_the_stated_system_is_that_of_codes_with_a_slash_between_them(tmp_path):
    files = {"a.csv": HEADER + "1,2010-03-14,I10/C34.90\n2,2010-03-14,CPT4/99213\n"}
    assert listed(converted(tmp_path, "table", files, system="ICD10CM")) == {
        "1": ["2010-03-14 ICD10CM/I10", VISIT],
        "2": ["2010-03-14 CPT4/99213"],
    }


def test_a_confirmation_that_is_denied_is_none(tmp_path):
    denied = ["not yet confirmed", "Unverified", "to be confirmed", "pending confirmation"]
    assert read(tmp_path, "dx_status", *denied) == ["2010-03-14 SUSPECTED/ICD10CM/C34.90"]
    assert read(tmp_path, "dx_status", "Not present") == ["2010-03-14 RULED_OUT/ICD10CM/C34.90"]


def test_a_result_can_deny_a_diagnosis_but_not_a_test_or_a_screening(tmp_path):
    rows = [
        "ICD10CM/C34.90,NEG",
        "ICD10CM/C61,suspected",
        "ICD10CM/I10,new with possible renal damage",
        "ICD10CM/Z12.31,neg",
        "LOINC/2335-8,neg",
    ]
    table = "subject_id,time,code,result\n" + "".join(f"1,2010-03-0{day},{row}\n" for day, row in enumerate(rows, 1))
    codes = [line.split()[1] for line in listed(converted(tmp_path, "table", {"a.csv": table}))["1"]]
    assert codes == [
        "RULED_OUT/ICD10CM/C34.90",
        "SUSPECTED/ICD10CM/C61",
        "ICD10CM/I10",
        "ICD10CM/Z12.31",
        "LOINC/2335-8",
    ]
