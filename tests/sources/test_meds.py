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
