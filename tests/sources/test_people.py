from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from catchfm.errors import UserError
from catchfm.sources.config import DataConfig
from catchfm.sources.convert import load_events
from tests.sources.reading import about, converted, dropped, listed, table_of, valued, write

CLAIMS = "subject_id,time,code\nA,2020-03-01,ICD10CM/R05\nB,2020-03-02,ICD10CM/I10\n"
MEMBERS = (
    "Member ID;DOB;Gender;Enrol Start;Enrol End;Smoking Status;BMI;Region\n"
    "A;1950-01-13;F;2019-01-01;;Current;31,5;South\n"
    "A;1950-01-13;F;2015-01-01;2017-12-31;never;;North\n"
    "B;1960-02-14;M;2016-01-01;9999-12-31;NEVER;24;North\n"
)
RECIPE = """
tables:
  members: {files: members, text: [Member ID], dates: [DOB], subject_id: Member ID, birth: DOB %s}
  claims: {files: claims, text: [subject_id], dates: [time], subject_id: subject_id, time: time,
    codes: [{columns: [code]}]}
"""


def with_people(tmp_path, people, claims=CLAIMS, **settings):
    folder = write(tmp_path / "extract", {"claims.csv": claims, "members.csv": people})
    return converted(tmp_path, "table", folder, people=str(folder / "members.csv"), **settings)


def attributes(events):
    found = {patient: [line for line in lines if "ATTRIBUTE/" in line] for patient, lines in valued(events).items()}
    return {patient: [line.replace("ATTRIBUTE/", "") for line in lines] for patient, lines in found.items() if lines}


def test_a_people_file_gives_facts_and_only_the_named_attributes(tmp_path):
    events = with_people(tmp_path, MEMBERS, attributes=["smoking status", "BMI"])
    assert [line for line in listed(events)["A"] if "ATTRIBUTE" not in line] == [
        "Gender/F",
        "1950-01-13 MEDS_BIRTH",
        "2015-01-01 COVERAGE/start",
        "2017-12-31 COVERAGE/end",
        "2019-01-01 COVERAGE/start",
        "2020-03-01 ICD10CM/R05",
    ]
    assert attributes(events) == {
        "A": ["2015-01-01 smoking_status never", "2019-01-01 bmi 31.5", "2019-01-01 smoking_status current"],
        "B": ["2016-01-01 bmi 24", "2016-01-01 smoking_status never"],
    }
    assert about(events, "ATTRIBUTE/bmi")["modality"] is None
    assert events.info["first_record"] == "2020-03-01"
    people = events.with_source_ids(events.people).sort_by("source_id")
    assert people["Region"].to_pylist() == ["South", "North"]
    assert "Member ID" not in people.column_names

    again = converted(tmp_path, "meds", events.path)
    assert table_of(again).equals(table_of(events))
    assert again.people.equals(events.people)
    assert attributes(converted(tmp_path, "meds", events.path, attributes=["bmi"]))["B"] == ["2016-01-01 bmi 24"]
    assert not attributes(converted(tmp_path, "meds", events.path, values=False))
    assert not attributes(with_people(tmp_path, MEMBERS))
    assert not attributes(with_people(tmp_path, MEMBERS, attributes=["bmi"], values=False))


def test_undated_attributes_that_conflict_are_unknown(tmp_path):
    people = "subject_id,smoking,end_date\nA,never,2021-01-01\nA,current,\nB,Never,\nB,never,\n"
    events = with_people(tmp_path, people, attributes=["smoking"])
    assert attributes(events) == {"B": ["smoking never"]}
    assert dropped(events) == {"with a conflicting attribute": 2, "repeating an attribute": 1}


def test_cover_since_long_ago_keeps_its_attribute_and_the_birth(tmp_path):
    people = "id,dob,start_date,end_date,bmi\nA,1950-01-13,1900-01-01,,20\nC,1970-01-13,1900-01-01,,21"
    events = with_people(tmp_path, people, attributes=["bmi"])
    assert attributes(events) == {"A": ["1900-01-01 bmi 20"], "C": ["1900-01-01 bmi 21"]}
    assert events.info["people_with"]["birth"] == 2


@pytest.mark.parametrize(
    ("people", "settings", "message"),
    [
        (MEMBERS, {"attributes": ["smokng_status"]}, "Did you mean 'smoking_status'"),
        ("id,sex\n1,F\n2,M\n", {}, "None of the 2 patients"),
        ("id,enrol_end\nA,2020-01-01\n", {}, "data.columns.covered_from"),
        ("id,date_left\nA,2020-01-01\n", {}, "data.columns.covered_to"),
        ("", {"attributes": ["bmi"]}, "has no header"),
        ("who,sex\nA,F\n", {}, "data.columns.person_id"),
        ("id,sex\nA,F\n", {"columns": {"birth_date": "BD"}}, "no column BD"),
    ],
)
def test_refusals(tmp_path, people, settings, message):
    with pytest.raises(UserError, match=message):
        with_people(tmp_path, people, **settings)


def test_a_name_in_data_columns_may_be_in_either_file(tmp_path):
    claims = "Chart,time,code,S\nA,2020-03-01,ICD10CM/R05,F\n"
    columns = {"subject_id": "Chart", "birth_date": "BD", "sex": "S"}
    events = with_people(tmp_path, b"id,Chart,BD,name\n9,A,1950-01-13,Ren\xe9e\n", claims, columns=columns)
    assert listed(events) == {"A": ["Gender/F", "1950-01-13 MEDS_BIRTH", "2020-03-01 ICD10CM/R05"]}


def test_the_cache_knows_a_people_file_by_its_content(tmp_path):
    write(tmp_path, {"claims.csv": CLAIMS})

    def load(name, bmi):
        pq.write_table(pa.table({"subject_id": ["A"], "bmi": [bmi], "tags": [[1, 2]]}), tmp_path / name)
        paths = {"path": tmp_path / "claims.csv", "people": tmp_path / name, "cache": tmp_path / "cache"}
        return load_events(DataConfig("table", attributes=["bmi"], **{key: str(path) for key, path in paths.items()}))

    first = load("people.parquet", 20.125)
    assert attributes(first) == {"A": ["bmi 20.125"]}
    assert attributes(load("people.parquet", 30.0)) == {"A": ["bmi 30"]}
    assert load("people.parquet", 20.125).path == first.path


@pytest.mark.parametrize(
    ("keys", "named"),
    [("", ["region"]), (', static_facts: true, time: "null::timestamp", codes: [{columns: [Region], system: R}]', [])],
)
def test_a_recipes_person_table(tmp_path, keys, named):
    recipe = write(tmp_path, {"own.yaml": RECIPE % keys}) / "own.yaml"
    events = converted(tmp_path, recipe, {"claims.csv": CLAIMS, "members.csv": MEMBERS}, attributes=named)
    assert attributes(events) == {"B": ["region north"]}
    assert "BMI" in events.people.column_names


def test_a_column_on_each_record_is_dated_as_the_record_is(tmp_path):
    claims = "subject_id,time,code,smoking\nA,2020-03-01,ICD10CM/R05,never\nA,2021-03-01,ICD10CM/R05,current\n"
    events = converted(tmp_path, "table", {"claims.csv": claims}, attributes=["smoking"])
    assert attributes(events) == {"A": ["2020-03-01 smoking never", "2021-03-01 smoking current"]}


def test_static_rows_of_meds_are_read_only_when_named(tmp_path):
    rows = {
        "subject_id": [1] * 4,
        "time": [None, None, None, datetime(2020, 1, 1)],
        "code": ["SMOKING//Never", "BMI", "RACE//WHITE", "ICD10CM/R05"],
        "numeric_value": [None, 27.5, None, None],
    }
    (tmp_path / "meds/data").mkdir(parents=True)
    pq.write_table(pa.table(rows), tmp_path / "meds/data/0.parquet")
    events = converted(tmp_path, "meds", tmp_path / "meds", attributes=["smoking", "bmi"])
    assert attributes(events) == {"1": ["smoking never", "bmi 27.5"]}
    assert any("not read" in note and "[race]" in note for note in events.info["notes"])
    assert not attributes(converted(tmp_path, "meds", tmp_path / "meds"))
    with pytest.raises(UserError, match="Did you mean 'race'"):
        converted(tmp_path, "meds", tmp_path / "meds", attributes=["rase"])


@pytest.mark.parametrize("row", ["A;27,4;12.500", "A;27.4;12,500"])
def test_other_columns_decide_a_decimal_mark_that_one_leaves_open(tmp_path, row):
    events = with_people(tmp_path, f"id;bmi;income\n{row}\nB;30;#DIV/0!\n", attributes=["income"])
    assert attributes(events) == {"A": ["income 12500"]}


def test_a_row_of_totals_is_nobody(tmp_path):
    events = with_people(tmp_path, MEMBERS + "Grand Total;;;;;;55,5;\n", CLAIMS + "Total,,2\n", attributes=["bmi"])
    assert sorted(listed(events)) == ["A", "B"]
    assert len(events.people) == 2
    assert dropped(events, "data.people rows") == dropped(events, "table rows") == {"that are totals": 1}


@pytest.mark.parametrize("respelt", ["007", "b"])
def test_some_ids_that_a_spreadsheet_respelt_are_refused(tmp_path, respelt):
    people = "id,dod\nA,\nB,2021-01-01\n7,2021-01-01\n"
    with pytest.raises(UserError, match=r"1 patient.* leading zeros or in another letter case"):
        with_people(tmp_path, people, CLAIMS.replace("\nB,", f"\n{respelt},"))


def test_a_shifted_date_may_fall_on_a_placeholder(tmp_path):
    days = ["2099-11-02", "2099-12-31", "2100-01-01", "2100-04-05"]
    claims = "subject_id,time,code\n" + "".join(f"A,{day},ICD10CM/I10\n" for day in [*days, "9999-12-31"])
    events = with_people(tmp_path, "id,dod\nA,9999-12-31\n", claims, shifted_dates=True)
    assert listed(events) == {"A": [f"{day} ICD10CM/I10" for day in days]}
