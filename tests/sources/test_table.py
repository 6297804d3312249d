import gzip
import io
import zipfile
from datetime import UTC, date, datetime, timedelta, timezone

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from catchfm.errors import UserError
from tests.sources.reading import about, converted, dropped, listed, write

HEADER = "subject_id,time,code\n"
CLEAN = """subject_id,time,code,system,birth_date,sex
007,2010-03-04,01570,ICD9CM,1950-01-13,F
7,2010-03-25,1570,ICD9CM,1960-12-01,M
7,2011-05-06,155,ICD9Proc,1960-12-01,M
"""
EXPECTED = {
    "007": ["Gender/F", "1950-01-13 MEDS_BIRTH", "2010-03-04 ICD9CM/015.70"],
    "7": ["Gender/M", "1960-12-01 MEDS_BIRTH", "2010-03-25 ICD9CM/157.0", "2011-05-06 ICD9Proc/15.5"],
}


def zipped(**members):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(f"{name}.csv", text)
    return packed.getvalue()


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


SAVED = {
    "clean": {"a.csv": CLEAN},
    "excel": {"a.CSV": "\ufeffExtract, 2024\r\n\r\n" + CLEAN.replace(",", ";").replace("\n", "\r\n;;;;;\r\n")},
    "typed": {"a.txt": CLEAN.upper().replace("SUBJECT_ID", "Subject ID").replace(",", " \t ").replace("\n", "\n \n")},
    "joined": {"a.csv": CLEAN.replace("\n7,2011", "\n" + CLEAN.splitlines()[0] + "\n7,2011").rstrip()},
    "gzip": {
        "it's [1] 病歷/x=1/*.csv.gz": gzip.compress(CLEAN.encode()),
        "README.txt": "Read me",
        "b.csv": HEADER.strip(),
    },
    "zip": {"a.zip": zipped(a=CLEAN)},
}


@pytest.mark.parametrize("files", SAVED.values(), ids=SAVED)
def test_a_file_is_read_however_it_was_saved(tmp_path, files):
    (folder := tmp_path / "o'brien [a]* 台灣").mkdir()
    assert listed(converted(folder, "table", files)) == EXPECTED


def test_files_of_one_name_are_all_read_and_accounted_for(tmp_path):
    files = {
        "a/part.csv": HEADER + "1,2010-01-01,ICD9CM/401.9\n" * 2,
        "b/part.csv": HEADER + "2,2010-01-01,ICD9CM/401.9\n" * 3,
        "c/part.csv": HEADER + ",2010-01-01,X\n3,2010-01-01,\n\n3,,ICD9CM/162.9\n",
    }
    account = converted(tmp_path, "table", files).info["account"]
    reasons = {"with no patient ID": 1, "with no code": 1, "empty or a header": 1}
    assert account["table rows"] == {"read": 9, "kept": 6, "dropped": reasons}
    reasons = {"with no date": 1, "repeating a code of the same visit": 3}
    assert account["events"] == {"read": 6, "kept": 2, "dropped": reasons}
    assert converted(tmp_path, "table", files, distinct=False).info["events"] == 5


def test_a_second_date_format_is_refused_unless_dropping_is_asked_for(tmp_path):
    files = {"a.csv": "Title\n" + HEADER + "P77,2010-03-04,X\n \n\nP77,04/03/2010,X\nP77,2010-03-05,X\n"}
    with pytest.raises(UserError, match=r"Column time of .*a\.csv has 1 value.* line 6\b") as error:
        converted(tmp_path, "table", files)
    assert "P77" not in str(error.value)
    assert dropped(converted(tmp_path, "table", files, drop_bad_dates=True), "table rows")["with a bad date"] == 1


def test_a_time_zone_never_moves_the_day(tmp_path):
    taipei = datetime(2011, 5, 6, 1, tzinfo=timezone(timedelta(hours=8)))
    files = {
        "a.csv": HEADER + "1,2011-05-06 01:00:00+08:00,X\n",
        "b.parquet": parquet(subject_id=[2.0], time=[taipei], code=["X"]),
        "c.parquet": parquet(subject_id=[3], time=[taipei.replace(tzinfo=UTC)], code=["X"], birth_date=[1950]),
    }
    visit = "2011-05-06 01:00:00 X"
    assert listed(converted(tmp_path, "table", files)) == {
        "1": [visit],
        "2": [visit],
        "3": ["1950-01-01 MEDS_BIRTH", visit],
    }


def test_conflicts_and_events_before_birth_follow_counted_rules(tmp_path):
    rows = "1,2010-01-01,A,1950-01-01,F\n1,2010-01-02,B,1950-01-01,F\n1,1949-12-31,C,1905-01-01,M\n"
    rows += "2,2010-01-01,A,,F\n2,2010-01-02,B,,M\n3,2010-01-01,A,,other\n"
    events = converted(tmp_path, "table", {"a.csv": "subject_id,time,code,birth_date,sex\n" + rows})
    assert listed(events) == {
        "1": ["Gender/F", "1950-01-01 MEDS_BIRTH", "2010-01-01 A", "2010-01-02 B"],
        "2": ["2010-01-01 A", "2010-01-02 B"],
        "3": ["2010-01-01 A"],
    }
    assert dropped(events) == {
        "with a conflicting sex": 3,
        "with a conflicting birth": 1,
        "before birth": 1,
        "with an unknown sex": 1,
    }
    assert "set data.system" in events.info["notes"][0]


def test_a_recipe_renames_columns_and_names_the_date_format_and_encoding(tmp_path):
    recipe = """
        extends: table
        columns: {subject_id: '病歷號"; --', time: 就醫日期}
        date_format: "%Ey/%m/%d"
        encoding: cp950
        system: ICD
        sexes: {1: M, 2: F}
    """
    write(tmp_path, {"clinic.yaml": recipe})
    text = '"病歷號""; --",就醫日期,code,sex\n甲1,99/03/04,c3410,2\n甲1,99/03/04,V1011,2\n'
    events = converted(tmp_path, tmp_path / "clinic.yaml", {"a.csv": text.encode("cp950")})
    assert listed(events) == {"甲1": ["Gender/F", "2010-03-04 ICD10CM/C34.10", "2010-03-04 ICD9CM/V10.11"]}
    assert events.info["name"] == "clinic"


CLAIMS = """
tables:
  claims:
    files: claims
    text: [member, claim]
    dates: [discharged]
    key: [claim]
    subject_id: member
    time: discharged
  lines:
    files: lines
    text: [claim, status]
    key: [claim]
    parent: claims
    drop: {that were denied: status = 'denied'}
    codes: [{columns: ["dx{1..2}"], system: SNOMED, modality: diagnosis}]
  splits:
    files: splits
    text: [member, fold]
    subject_id: member
    split: fold
"""


def test_a_new_layout_needs_only_a_recipe(tmp_path):
    recipe = write(tmp_path, {"claims.yaml": CLAIMS}) / "claims.yaml"
    files = {
        "claims.csv": "member,claim,discharged\n1,a,2010-03-20\n1,a,2010-03-20\n1,b,2010-04-01\n2,b,2010-04-01\n",
        "lines.csv": "claim,status,dx1,dx2\na,paid,11,12\na,denied,13,\nb,paid,14,\nc,paid,15,\n",
        "splits.csv": "member,fold\n1,Val\n2,test\n",
    }
    events = converted(tmp_path, recipe, files)
    assert listed(events) == {"1": ["2010-03-20 SNOMED/11", "2010-03-20 SNOMED/12"]}
    assert about(events, "SNOMED/11")["modality"] == "diagnosis"
    assert sorted(dropped(events, "lines rows").values()) == [1, 2]
    assert events.info["account"]["lines codes"] == {"read": 5, "kept": 2, "dropped": {"in a dropped row": 3}}
    assert pq.read_table(events.splits_file)["split"].to_pylist() == ["tuning", "held_out"]
    with pytest.raises(UserError, match="no file of the table claims, which lines needs"):
        converted(tmp_path, recipe, {"lines.csv": files["lines.csv"]})


def test_keys_that_differ_only_in_every_eighth_byte_stay_apart(tmp_path):
    keys = {str(number): f"claim-0{number // 10}-line-0{number % 10}" for number in range(100)}
    files = {
        "claims.csv": "member,claim,discharged\n" + "".join(f"{n},{key},2010-03-20\n" for n, key in keys.items()),
        "lines.csv": "claim,status,dx1,dx2\n" + "".join(f"{key},,{n},\n" for n, key in keys.items()),
    }
    events = converted(tmp_path, write(tmp_path, {"claims.yaml": CLAIMS}) / "claims.yaml", files)
    assert listed(events) == {number: [f"2010-03-20 SNOMED/{number}"] for number in keys}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("subject_id: member", "subjectid: member", "Did you mean 'subject_id'"),
        ("time: discharged", "time: left", "SQL in the recipe"),
        ("time: discharged", "time: member", "failed on the data"),
        ("parent: claims", "parent: stays", "one of the tables above"),
        ("files: lines", "files: '*.csv'", "not a regular expression"),
    ],
)
def test_a_mistake_in_a_recipe_is_named(tmp_path, old, new, message):
    write(tmp_path, {"claims.yaml": CLAIMS.replace(old, new)})
    files = {"claims.csv": "member,claim,discharged\nP77,a,2010-03-20\n", "lines.csv": "claim,status,dx1,dx2\na,,1,\n"}
    with pytest.raises(UserError, match=message) as error:
        converted(tmp_path, tmp_path / "claims.yaml", files)
    assert "P77" not in str(error.value)


ROW = "P77,2010-01-01,X\n"
MANY = HEADER + "".join(f"P77,2010-01-01,{number}\n" for number in range(40_000))
REFUSED = {
    "cut short.* copy it again": {"a.csv.gz": gzip.compress(MANY.encode())[:-20]},
    "a.zip is cut short": {"a.zip": zipped(a=MANY)[:-40]},
    "not Parquet": {"a.parquet": parquet(code=["X"])[:-9]},
    "Line 3 .* has 2 fields and its header has 3": {"a.zip": zipped(a=HEADER + ROW + "P77,2010-01\n" + MANY)},
    "quote on line 2 ": {"a.csv": HEADER + 'P77,2010-01-01,"X\n' + ROW},
    "no column time": {"a.csv": "subject_id,day,code\n" + ROW},
    "more than one column code": {"a.csv": "subject_id,time,code,Code\nP77,2010-01-01,X,Y\n"},
    "no header": {"a.csv": ROW},
    "set data.encoding": {"a.csv": (HEADER + "P77,2010-01-01,肺癌\n").encode("cp950")},
    "day or the month comes first": {"a.csv": HEADER + "P77,04/03/2010,X\n"},
    "codes as numbers": {"a.parquet": parquet(subject_id=["P77"], time=[date(2010, 1, 1)], code=[1570])},
    "rounded": {"a.csv": HEADER + "1.23457E+11,2010-01-01,X\n"},
    "sex as a number": {"a.csv": "subject_id,time,code,sex\nP77,2010-01-01,X,1\n"},
    "more than one split": {"a.csv": "subject_id,time,code,split\nP77,2010-01-01,X,train\nP77,2010-01-01,X,test\n"},
    "two copies": {"a.zip": zipped(a=HEADER + ROW), "a.csv": HEADER + ROW},
    "save it as CSV": {"a.xlsx": zipped(a="")},
    "No dated record": {"a.csv": HEADER},
}


@pytest.mark.parametrize(("message", "files"), REFUSED.items(), ids=REFUSED)
def test_bad_input_is_refused_with_its_cause_and_no_id(tmp_path, message, files):
    with pytest.raises(UserError, match=message) as error:
        converted(tmp_path, "table", files)
    assert "P77" not in str(error.value)
    assert [path.name for path in tmp_path.glob("*/*")] == ["in"]


def test_a_person_table_whose_ids_lost_their_zeros_is_refused(tmp_path):
    recipe = tmp_path / "plan.yaml"
    recipe.write_text(
        "tables:\n  members: {files: members, text: [id], dates: [born], subject_id: id, birth: born}\n"
        "  claims: {files: claims, text: [id], dates: [day], subject_id: id, time: day,\n"
        "    codes: [{columns: [dx], system: ICD9CM}]}"
    )
    claims = {"claims.csv": "id,day,dx\n007,2010-01-01,460\n7,2010-01-01,460\n"}
    both = converted(tmp_path, recipe, claims | {"members.csv": "id,born\n007,1950-01-01\n7,1960-01-01\n"})
    assert both.info["people_with"]["birth"] == 2
    with pytest.raises(UserError, match="in table members only with other leading zeros"):
        converted(
            tmp_path,
            recipe,
            {"claims.csv": "id,day,dx\n007,2010-01-01,460\n", "members.csv": "id,born\n7,1950-01-01\n"},
        )
