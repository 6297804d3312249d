"""The public datasets convert, with the counts of people and of cases that are published beside them."""

import meds
import pyarrow.compute as pc
import pytest

from tests.sources.reading import about, converted, dropped, listed, table_of

OUTCOMES = {
    "lung": "ICD9CM/162|ICD10CM/C34|SNOMED/(254637007|254632001)$",
    "liver": "ICD9CM/155|ICD10CM/C22",
    "pancreas": "ICD9CM/157|ICD10CM/C25",
    "heart attack": "ICD9CM/410|ICD10CM/I21|SNOMED/22298006$",
    "stroke": "ICD9CM/43[0-46]|ICD10CM/I6[0-4]|SNOMED/230690007$",  # wider than the task's
}


def cases(events):
    table = table_of(events)
    having = (pc.match_substring_regex(table["code"], f"^({codes})") for codes in OUTCOMES.values())
    return [len(table["subject_id"].filter(rows).unique()) for rows in having]


@pytest.mark.parametrize(
    ("source", "folder", "people", "expected", "shifted"),
    [
        ("meds", "meds-mimic-iv-demo", 20, [1, 0, 1, 1, 1], True),
        ("mimic", "mimic-iv-demo", 100, [5, 1, 1, 11, 7], True),
        ("omop", "omop-mimic-iv-demo", 100, [5, 1, 1, 11, 7], True),
        ("omop", "omop-synthea-1k", 1130, [9, 0, 0, 35, 67], False),
        ("nhird", "nhird-example", 5, [0, 0, 0, 0, 0], False),
    ],
)
def test_people_and_cases(public_data, tmp_path, source, folder, people, expected, shifted):
    events = converted(tmp_path, source, public_data / folder)
    assert (events.info["patients"], cases(events), events.info["shifted_dates"]) == (people, expected, shifted)
    meds.DataSchema.validate(table_of(events))
    meds.CodeMetadataSchema.validate(events.codes)
    if source == "mimic":
        assert about(events, "ICD9CM/413.9")["description"] == "Other and unspecified angina pectoris"


def test_synpuf_inpatient(public_data, tmp_path):
    events = converted(tmp_path, "synpuf", public_data / "synpuf-inpatient", distinct=False)
    assert (events.info["patients"], cases(events)[:4]) == (206_352, [2182, 197, 403, 4189])
    assert events.info["account"]["inpatient rows"]["read"] == 118_388
    assert pc.sum(pc.starts_with(table_of(events)["code"], "ICD9CM/")).as_py() == 952_699
    assert list(dropped(events, "inpatient codes")) == ["in procedure columns that CMS filled with diagnoses"]
    assert events.info["simulated"] and events.info["end"] == "2009-10-31"  # the claims dwindle from there on


def test_every_synpuf_file_type(public_data, tmp_path):
    assert {
        "Gender/F",
        "1920-10-01 MEDS_BIRTH",
        "2008-01-01 COVERAGE/start",
        "2008-02-29 CPT4/66984",
        "2008-04-04 ICD9CM/V15.88",
        "2009-02-10 ICD9CM/041.6",
        "2009-02-10 ICD9Proc/78.69",
        "2010-03-30 NDC/61392018345",
        "2010-12-31 COVERAGE/end",
    } < set(listed(converted(tmp_path, "synpuf", public_data / "synpuf-raw-headers"))["0002056B40CEE448"])


def test_mixed_icd_revisions_are_told_apart_as_mimic_itself_labels_them(public_data, tmp_path):
    labelled, mixed = (
        {code for code in converted(tmp_path, source, public_data / folder).codes["code"].to_pylist() if "CM/" in code}
        for source, folder in (("mimic", "mimic-iv-demo"), ("omop", "omop-mimic-iv-demo"))
    )
    assert len(mixed) > 1200 and mixed <= labelled
