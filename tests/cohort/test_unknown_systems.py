from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from catchfm.errors import UserError
from tests.cohort.clinic import Clinic, person


def clinic_with(folder, codes, **settings):
    patients = {code: person(f"2010-06-01 {code}") for code in codes}
    return Clinic(folder, patients | {"case": person("2010-06-01 ICD9CM/162.9")}, **settings)


@pytest.mark.parametrize(
    ("codes", "message"),
    [
        ("162.9 401.9 HbA1c", "data.system=ICD"),
        ("C3490 I10", "data.system=ICD"),
        ("401.9/162.9", "data.system=ICD"),
        ("254637007", "data.system=ICD"),
        ("EPIC/1629 EPIC/4019 EPIC/25000", "data.systems.EPIC=ICD"),
        ("MEDITECH/C50.911", "data.systems.MEDITECH=ICD"),
        ("EPIC/401.9,162.9", "data.systems.EPIC=ICD"),
        ("DX/162 DX/ZZ1", "data.systems.DX=ICD"),
        ("DIAGNOSIS//C34", "data.systems.DIAGNOSIS=ICD"),
        ("https://example.org/fhir/terms/C34.90", "'https://example.org/fhir/terms' is unknown"),
    ],
)
def test_an_outcome_that_cannot_be_read_is_refused(tmp_path, codes, message):
    clinic = clinic_with(tmp_path, codes.split())
    with pytest.raises(UserError, match=message):
        clinic.cohort()
    with pytest.raises(UserError, match=message):
        clinic.eligible(date(2010, 12, 31))


def test_local_codes_that_look_like_cancers_are_left_alone(tmp_path):
    serial = [f"SITE/{number}" for number in (*range(150, 170), *range(1600, 1660))]
    others = "162 C34 SHELF/C34 LAB/162.9 LOCAL_DRUG/C3490 LOCAL/162.9 DRG//APR//162 EPIC/401.9 FAMILY/EPIC/C34.90"
    labels = clinic_with(tmp_path, [*serial, *others.split()]).labels()
    assert {name for name, label in labels.items() if label} == {"case"}


def test_a_task_or_a_label_file_needs_no_known_system(tmp_path):
    clinic = clinic_with(tmp_path, ["DX/162.9"])
    (tmp_path / "mine.yaml").write_text("cancer: false\ncodes: [DX/162.9, ICD9CM/162]")
    assert clinic.labels(task=str(tmp_path / "mine.yaml")) == {"DX/162.9": True, "case": True}
    times = pa.array([date(2009, 1, 1)] * 2).cast(pa.timestamp("us"))
    labels = pa.table({"subject_id": [0, 1], "prediction_time": times, "boolean_value": [True, False]})
    pq.write_table(labels, tmp_path / "labels.parquet")
    assert len(clinic.rows(labels=str(tmp_path / "labels.parquet"))) == 2


@pytest.mark.parametrize(
    ("code", "settings", "is_case"),
    [
        ("EPIC/1629", {"systems": {"epic": "ICD-9"}}, True),
        ("https://example.org/terms/C34.90", {"systems": {"https://example.org/terms": "ICD10CM"}}, True),
        ("EPIC/162.9", {"systems": {"EPIC": "local"}}, False),
        ("9.0/1629", {"systems": {9: "local"}}, False),
        ("401.9/162.9", {"system": "ICD"}, True),
        ("162.9", {"system": "local"}, False),
    ],
)
def test_the_user_says_what_a_system_is(tmp_path, code, settings, is_case):
    assert clinic_with(tmp_path, [code], **settings).labels() == {code: is_case, "case": True}
