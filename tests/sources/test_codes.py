import pytest

from catchfm.sources.codes import describe, modality, spell

SPELLINGS = {
    "ICD9CM/1629": "ICD9CM/162.9",
    "ICD9CM/162": "ICD9CM/162",
    "ICD9CM/01570": "ICD9CM/015.70",
    "ICD9CM/1570": "ICD9CM/157.0",
    "ICD9CM/15.5": "ICD9CM/015.5",
    "ICD9CM/162,9": "ICD9CM/162.9",
    "ICD9CM/v1011": "ICD9CM/V10.11",
    "ICD9CM/E8490": "ICD9CM/E849.0",
    "ICD9Proc/155": "ICD9Proc/15.5",
    "icd-10-cm/c3410 ": "ICD10CM/C34.10",
    "ICD10CM:C34.10": "ICD10CM/C34.10",
    "ICD10PCS/0bb38zx": "ICD10PCS/0BB38ZX",
    "DIAGNOSIS//ICD//9//1629": "ICD9CM/162.9",
    "DIAGNOSIS//ICD//10//E8490": "ICD10CM/E84.90",
    "PROCEDURE//ICD//9//8854": "ICD9Proc/88.54",
    "ICD/1629": "ICD9CM/162.9",
    "ICD/C3410": "ICD10CM/C34.10",
    "ICD/V1011": "ICD9CM/V10.11",
    "ICD/V4352XA": "ICD10CM/V43.52XA",
    "ICD/E119": "ICD10CM/E11.9",
    "ICD/E8798": "ICD9CM/E879.8",
    "ICD/E872": "ICD10CM/E87.2",
    "ICD/E876": "ICD10CM/E87.6",
    "ICD/E039": "ICD10CM/E03.9",
    "ICD/E8770": "ICD10CM/E87.70",
    "ICD/E9342": "ICD9CM/E934.2",
    "ICD/E88.09": "ICD10CM/E88.09",
    "ICD/E880.9": "ICD9CM/E880.9",
    "REGISTRY/ICD9CM/1629": "REGISTRY/ICD9CM/162.9",
    "GENDER//F": "Gender/F",
    "sex/male": "Gender/M",
    "LAB//50955//UNK": "LAB//50955//UNK",
    "BMI (kg/m2)": "BMI (kg/m2)",
    "ICD9CM/": "",
}


@pytest.mark.parametrize(("written", "spelt"), SPELLINGS.items())
def test_a_code_has_one_spelling(written, spelt):
    assert spell(written) == spelt
    assert spell(spelt) == spelt


def test_the_system_gives_the_modality():
    codes = ["ICD9CM/155", "ICD9Proc/15.5", "NHIDRUG/A034159345", "NHIORDER/32018C", "SNOMED/1", "LAB"]
    assert [modality(code) for code in codes] == ["diagnosis", "procedure", "medication", "order", None, None]


def test_icd_codes_are_described_in_their_own_system():
    diagnosis, procedure, tenth, other = describe(["ICD9CM/155.0", "ICD9Proc/15.5", "ICD10CM/C33", "ATC/A10"])
    assert "liver" in diagnosis and "extraocular" in procedure and "trachea" in tenth and other is None
