import json
from datetime import datetime
from hashlib import md5

import meds
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from catchfm.errors import UserError
from catchfm.sources.config import DataConfig
from catchfm.sources.convert import convert
from tests.sources.reading import about, converted, dropped, listed, table_of


def dataset(folder, *shards, **metadata):
    """Each shard is a list of (subject_id, date, code)."""
    (folder / "metadata").mkdir(parents=True)
    for number, shard in enumerate(shards):
        rows = [{"subject_id": s, "time": day and datetime.fromisoformat(day), "code": code} for s, day, code in shard]
        (folder / "data" / str(number)).mkdir(parents=True)
        pq.write_table(pa.Table.from_pylist(rows), folder / "data" / str(number) / "0.parquet")
    for name, columns in metadata.items():
        pq.write_table(pa.table(columns), folder / "metadata" / f"{name}.parquet")
    return folder


ROWS = [
    (2, None, "GENDER//F"),
    (2, None, "RACE//X"),
    (2, "2010-01-01", "DIAGNOSIS//ICD//9//1629"),
    (2, "2010-01-02", "SNOMED/1"),
    (1, None, "SNOMED/1"),
    (1, "2010-01-03", "ICD9CM/162.9"),
]


@pytest.mark.parametrize("shards", [[ROWS], [ROWS[::-1]], [ROWS[::2], ROWS[1::2]]], ids=["sorted", "reversed", "split"])
def test_rows_in_any_order_give_sorted_patients(tmp_path, shards):
    events = converted(tmp_path, "meds", dataset(tmp_path / "in", *shards))
    found = listed(events)
    assert sorted(found["2"][:2]) == ["Gender/F", "RACE//X"]
    assert found["2"][2:] == ["2010-01-01 ICD9CM/162.9", "2010-01-02 SNOMED/1"]
    assert found["1"] == ["2010-01-03 ICD9CM/162.9"]
    assert dropped(events) == {"with no date": 1}
    assert events.codes["modality"].to_pylist() == [None, "diagnosis", None, "other"]


def test_metadata_is_brought_to_our_spelling(tmp_path):
    codes = {
        "code": ["SNOMED/1", "SNOMED/2", "DIAGNOSIS//ICD//9//1629"],
        "description": [None, None, "Lung"],
        "parent_codes": [["SNOMED/2"], ["ICD10CM/C3410", "SNOMED/1"], ["ICD9CM/162.9"]],
        "modality": ["diagnosis", None, "order"],
    }
    splits = {"subject_id": [1, 2, 2], "split": ["test", "val", "tuning"]}
    events = converted(tmp_path, "meds", dataset(tmp_path / "in", ROWS, codes=codes, subject_splits=splits))
    assert list(about(events, "SNOMED/1").values())[2:] == [["ICD10CM/C34.10", "SNOMED/2"], "diagnosis"]
    assert list(about(events, "ICD9CM/162.9").values())[1:] == ["Lung", [], "diagnosis"]
    assert pq.read_table(events.splits_file).to_pydict() == {"subject_id": [1, 2], "split": ["held_out", "tuning"]}
    meds.SubjectSplitSchema.validate(pq.read_table(events.splits_file))


def test_splits_that_overlap_are_refused(tmp_path):
    folder = dataset(tmp_path / "in", ROWS, subject_splits={"subject_id": [1, 1], "split": ["train", "held_out"]})
    with pytest.raises(UserError, match="more than one split"):
        converted(tmp_path, "meds", folder)


def test_a_folder_that_is_not_meds_is_refused(tmp_path):
    with pytest.raises(UserError, match="no column time"):
        pq.write_table(pa.table({"subject_id": [1]}), dataset(tmp_path / "in", ROWS) / "data" / "1.parquet")
        converted(tmp_path, "meds", tmp_path / "in")
    with pytest.raises(UserError, match="damaged"):
        converted(tmp_path, "meds", {"data/0.parquet": "PAR1"})
    with pytest.raises(UserError, match="root folder"):
        converted(tmp_path, "meds", tmp_path / "in" / "data")


def test_output_is_valid_meds_and_reads_back_the_same(tmp_path):
    first = convert(DataConfig(patients=50, outcomes_from="2005-01-01"), tmp_path / "first")
    meds.DataSchema.validate(table_of(first))
    meds.CodeMetadataSchema.validate(first.codes)
    meds.DatasetMetadataSchema.validate(json.loads((first.path / "metadata" / "dataset.json").read_text()))
    second = converted(tmp_path, "meds", first.path)
    assert table_of(second) == table_of(first) and second.codes == first.codes
    assert second.info | {"account": None} == first.info | {"account": None} and second.info["simulated"]
    assert pq.read_table(second.path / "metadata" / "true_risk.parquet").num_rows == 50


def test_text_ids_survive_a_second_conversion(tmp_path):
    first = converted(tmp_path, "table", {"a.csv": "subject_id,time,code\n007,2010-01-01,A\n7,2010-01-01,B\n"})
    assert listed(converted(tmp_path, "meds", first.path)) == {"007": ["2010-01-01 A"], "7": ["2010-01-01 B"]}
    # MD5 is used, so that it is the same in every extract and version.
    assert sorted(table_of(first)["subject_id"].to_pylist()) == [
        7,
        int.from_bytes(md5(b"007").digest()[8:], "little") >> 1,
    ]


def test_facts_as_the_standard_converters_write_them(tmp_path):
    rows = [
        *((1, "1950-01-13", code) for code in ("SNOMED/184099003", "MIMIC_IV_Gender/F", "Race/5")),
        (1, "2010-01-01", "ICD9CM/401.9"),
        (1, "2011-01-01", "SNOMED/419620001"),
        *((2, "2009-05-01", code) for code in ("SNOMED/3950001", "Gender/8507", "ICD9CM/V30.00")),
        (3, "1980-02-03", "MEDS_BIRTH"),
        (3, "2009-05-01", "SNOMED/3950001"),  # her child's
    ]
    events = converted(tmp_path, "meds", dataset(tmp_path / "in", rows))
    assert listed(events) == {
        "1": ["Gender/F", "Race/5", "1950-01-13 MEDS_BIRTH", "2010-01-01 ICD9CM/401.9", "2011-01-01 MEDS_DEATH"],
        "2": ["Gender/M", "2009-05-01 MEDS_BIRTH", "2009-05-01 ICD9CM/V30.00"],
        "3": ["1980-02-03 MEDS_BIRTH", "2009-05-01 SNOMED/3950001"],
    }
    assert about(events, "Race/5")["modality"] is None


@pytest.mark.parametrize("suffix", ["", "//start"])
def test_omop_concept_ids_are_known_by_their_parents(tmp_path, suffix):
    written = ["ICD10CM//45000001//start", "ICD10CM//45000001//end", "RxNorm//1308216//start"]
    rows = [(1, f"2010-01-0{day}", code) for day, code in enumerate(written, 1)]
    codes = {"code": [f"ICD10CM//45000001{suffix}", written[1]], "parent_codes": [["SNOMED//93880001"]] * 2}
    events = converted(tmp_path, "meds", dataset(tmp_path / "in", rows, codes=codes))
    assert about(events, "OMOP/45000001")["parent_codes"] == ["SNOMED/93880001"]
    assert about(events, "OMOP/45000001//end")["parent_codes"] == []
    assert about(events, "OMOP/1308216")["modality"] == "medication"


@pytest.mark.parametrize(("second", "splits"), [("test", ["train", "held_out"]), ("extra", None)])
def test_two_folders_of_splits_divide_the_patients(tmp_path, second, splits):
    folder = dataset(tmp_path / "in", ROWS[4:], ROWS[:4])
    for number, name in enumerate(("train", second)):
        (folder / "data" / str(number)).rename(folder / "data" / name)
    file = converted(tmp_path, "meds", folder).splits_file
    assert (file and pq.read_table(file)["split"].to_pylist()) == splits
