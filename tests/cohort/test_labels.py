import os
from datetime import UTC, date, datetime, timedelta, timezone

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from catchfm.errors import UserError
from tests.cohort.clinic import DEATH, Clinic, person

NOON = datetime(2008, 5, 5, 12)


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    patients = {
        "007": person("2008-05-05T12:00"),
        "7": person("2008-05-05T09:00", "2008-05-05T12:01"),
        "child": person(f"2008-05-05T18:00 {DEATH}", born="2004-01-01"),
    }
    return Clinic(tmp_path_factory.mktemp("labels"), patients)


def write(file, ids, labels=True, time=NOON, **others):
    file.parent.mkdir(exist_ok=True)
    labels = labels if isinstance(labels, list) else [labels] * len(ids)
    pq.write_table(
        pa.table({"subject_id": ids, "prediction_time": [time] * len(ids), "boolean_value": labels} | others), file
    )
    return str(file)


def test_labels_are_joined_by_key_and_the_rest_counted(clinic, tmp_path):
    write(tmp_path / "a" / "0.parquet", [2, 99, 0], [False, True, True], integer_value=pa.nulls(3, pa.int64()))
    write(tmp_path / "b" / "0.parquet", [1, 0], [False, True])
    cohort = clinic.cohort(labels=str(tmp_path))
    rows = cohort.rows("held_out").to_pydict()
    assert (rows["subject_id"], rows["boolean_value"]) == ([0, 1, 2], [True, False, False])
    assert rows["prediction_time"] == [NOON] * 3
    assert rows["last_day"] == [date(2008, 5, 5), date(2008, 5, 4), date(2008, 5, 5)]
    assert rows["visits"] == [2, 1, 1]
    assert [step["rows"] for step in cohort.audit["attrition"]] == [5, 4, 3, 3]
    assert cohort.population("held_out").schema == clinic.cohort().rows("held_out").schema == cohort.in_gap().schema


@pytest.mark.parametrize("zone", [UTC, timezone(timedelta(hours=8))])
def test_text_ids_are_the_sources_and_times_stay_as_written(clinic, tmp_path, zone):
    for name in ("7", "child"):  # the second pass edits the file
        file = write(tmp_path / "labels.parquet", [name], 1, NOON.replace(tzinfo=zone))
        assert [(key[0], row["prediction_time"]) for key, row in clinic.rows(labels=file).items()] == [(name, NOON)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (([0, 0], [True, False]), "both true and false for 1 pairs"),
        (([0, 1], [True, None]), "no boolean_value in 1 rows"),
        (([0, 1], [0, 2]), "values in boolean_value"),
        (([0], True, 20080505), "values in prediction_time"),
        (([0], True, "05/05/2008"), "values in prediction_time"),
        (([98, 99],), "None of the 2 patients"),
        (([],), "no rows"),
    ],
)
def test_faulty_labels_are_refused(clinic, tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        clinic.cohort(labels=write(tmp_path / "labels.parquet", *content))


def test_other_files_are_refused(clinic, tmp_path):
    pq.write_table(pa.table({"subject_id": [0], "prediction_time": [NOON]}), tmp_path / "times.parquet")
    (tmp_path / "labels.csv").write_text("subject_id,prediction_time,boolean_value\n")
    for name, message in {"times.parquet": "lacks boolean_value", "labels.csv": "Parquet", "absent": "none at"}.items():
        with pytest.raises(UserError, match=message):
            clinic.cohort(labels=str(tmp_path / name))


def test_the_cache_follows_the_labels_content_and_not_their_place_or_time(clinic, tmp_path):
    def cohort(folder, labels):
        file = write(tmp_path / folder / "labels.parquet", [0, 1], labels)
        os.utime(file, (0, 0))
        return clinic.cohort(labels=file)

    assert cohort("a", [True, False]).rows_file == cohort("b", [True, False]).rows_file
    assert cohort("a", [False, True]).rows("held_out")["boolean_value"].to_pylist() == [False, True]


def test_an_id_is_spelt_as_in_the_records(clinic, tmp_path):
    assert {key[0] for key in clinic.rows(labels=write(tmp_path / "labels.parquet", ["7.0", "007"]))} == {"7", "007"}
    with pytest.raises(UserError, match="lost digits"):
        clinic.cohort(labels=write(tmp_path / "labels.parquet", [2.0**60]))
