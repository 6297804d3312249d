import pytest

from catchfm.errors import UserError
from catchfm.sources.codes import describe, modality, read, spell
from tests.sources.reading import converted, dropped, listed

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
    "ICD/[]": "",
    "ICD9CM/1629.0": "ICD9CM/162.9",
    "ICD10CM/C 34.90": "ICD10CM/C34.90",
    "FAMILY/icd10cm/c3490": "FAMILY/ICD10CM/C34.90",
    "ICD10CM/HISTORY/C3490": "HISTORY/ICD10CM/C34.90",
    "ICD/ICD9CM/1629": "ICD9CM/162.9",
    # A label that the code contradicts.
    "ICD9CM/C3490": "ICD10CM/C34.90",
    "ICD9CM/E119": "ICD10CM/E11.9",
    "ICD10CM/1629": "ICD9CM/162.9",
    "ICD10CM/E849.0": "ICD9CM/E849.0",
    "ICD10/C25G1ZZ": "ICD/C25G1ZZ",
    "ICD10/C22G1ZZ": "ICD10PCS/C22G1ZZ",
    "ICD10CM/C22.G1ZZ": "ICD10PCS/C22G1ZZ",
    "ICD/0BB38ZX": "ICD10PCS/0BB38ZX",
    "ICD/15734": "CPT4/15734",
    "ICD/C1769": "HCPCS/C1769",
    "ICD/1621": "ICD9Proc/16.21",
    "ICD/96.71": "ICD9Proc/96.71",
    "ICD/CHEMO": "ICD/CHEMO",
    "NDC/0002-1433-80": "NDC/00002143380",
    "NDC/50090-347-01": "NDC/50090034701",
    "NDC/50090-3470-1": "NDC/50090347001",
    "NDC/2143380.0": "NDC/00002143380",
    "10/mg": "10/mg",
    "FETAL_SEX/M": "FETAL_SEX/M",
    "MIMIC_IV_Gender/F": "Gender/F",
    "GENDER//8507": "Gender/M",
    "SNOMED/419620001": "MEDS_DEATH",
    "ICD10CM//45000603": "OMOP/45000603",
    "ICD10CM/450.00603//START": "OMOP/45000603",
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


NAMES = {
    "ICD9CM/162.9": "9|09|9.0|I9|ICD 9|ICD-9-CM Diagnosis|2.16.840.1.113883.6.103|http://hl7.org/fhir/sid/icd-9-cm",
    "ICD10CM/C34.9": "10|0|10.0|I10|ICD-10-GM|ICD-10-AM|WHO ICD-10|CIM-10|ICD10_DX|urn:oid:2.16.840.1.113883.6.90"
    "|http://hl7.org/fhir/sid/icd-10|http://fhir.de/CodeSystem/bfarm/icd-10-gm",
    "ICD9Proc/16.29": "ICD-9-CM Procedure|ICD9PCS|2.16.840.1.113883.6.104",
    "ICD10PCS/0BB38ZX": "10|ICD-10-PCS|http://www.cms.gov/Medicare/Coding/ICD10",
    "SNOMED/254637007": "SCT|SNOMED CT|SNOMEDCT_US|http://snomed.info/sct|http://snomed.info/sct/731000124108",
    "RxNorm/197361": "RXCUI|http://www.nlm.nih.gov/research/umls/rxnorm",
    "LOINC/2160-0": "LN|http://loinc.org",
    "CPT4/20610": "CPT-4|http://www.ama-assn.org/go/cpt",
}


@pytest.mark.parametrize(("spelt", "names"), NAMES.items())
def test_a_system_is_known_by_any_usual_name(spelt, names):
    value = spelt.partition("/")[2].replace(".", "")
    assert {name: spell(f"{name}/{value}") for name in names.split("|")} == dict.fromkeys(names.split("|"), spelt)


CELLS = {
    "ICD/401.9,162.9": "401.9 162.9",
    "ICD/401,9; 162,9": "401.9 162.9",
    "ICD/401,162": "401 162",
    "ICD/4019,NULL,1629": "401.9 162.9",
    'ICD/c("I10", "C34.90")': "I10 C34.90",
    "ICD/401.9 HTN, 162.9 Lung cancer": "401.9 162.9",
    "ICD/401 162": "401 162",
    "ICD/I10|C3490": "I10 C34.90",
    "ICD/401.9/162.9": "401.9 162.9",
    "ICD/['I10', 'C34.90']": "I10 C34.90",
    'ICD/{"4019","1629"}': "401.9 162.9",
    "ICD9CM/401.9;ICD10CM/C34.90": "401.9 C34.90",
    "http://hl7.org/fhir/sid/icd-10-cm/I10/C34.90": "I10 C34.90",
    "ICD/C34.90 - Malignant neoplasm of lung; I10 - Hypertension": "C34.90 I10",
    "ICD/Lung cancer (C34.90), hypertension (I10)": "C34.90 I10",
    "ICD/765.16 Other preterm infants, 1500-1749 grams": "765.16",
    "ICD/E53.8: deficiency of vitamin B12, level < 162.5": "E53.8",
    "SNOMED/254637007 |Non-small cell lung cancer|": "254637007",
    "SNOMED/59621000,254637007": "59621000 254637007",
    "NDC/0002-1433-80 00597007541": "00002143380 00597007541",
    "CPT4/99213, 20610": "99213 20610",
}


@pytest.mark.parametrize(("cell", "values"), CELLS.items())
def test_each_code_of_a_cell_is_found(cell, values):
    assert [reading.candidates[0].partition("/")[2] for reading in read(cell)] == values.split()


@pytest.mark.parametrize("code", ["MEDICATION//Tylenol 325, 500", "LOINC/2160-0//MG", "HCPCS/Digestive system", "A, B"])
def test_a_name_is_not_split(code):
    assert read(code) == [((code,), "")]


def test_words_beside_a_code_can_qualify_it():
    cells = ["ICD/R/O C34.90", "ICD/FHx lung cancer (C34.90)", "ICD10GM/C34.90 A", "ICD10GM/C34.90 Z L", "ICD/C34.90 G"]
    qualifiers = ["SUSPECTED/", "FAMILY/", "RULED_OUT/", "HISTORY/", ""]
    assert [spell(cell) for cell in cells] == [f"{qualifier}ICD10CM/C34.90" for qualifier in qualifiers]
    readings = read("ICD/I10 possible hypertension, R/O C50.911; J44.9, C78.7?")
    spelt = ["ICD10CM/I10", "SUSPECTED/ICD10CM/C50.911", "ICD10CM/J44.9", "SUSPECTED/ICD10CM/C78.7"]
    assert [reading.candidates[0] for reading in readings] == spelt


def test_a_qualified_code_is_described_as_such():
    assert describe(["FAMILY/ICD10CM/C33"]) == ["Family history of: Malignant neoplasm of trachea"]
    assert modality("FAMILY/ICD10CM/C33") == "diagnosis"


def table(tmp_path, *rows, **settings):
    """Rows are "subject,date,code", under the system ICD."""
    return converted(tmp_path, "table", {"a.csv": "\n".join(["subject_id,time,code", *rows])}, system="ICD", **settings)


def codes_read(tmp_path, values):
    events = table(tmp_path, *(f"1,2010-01-{day:02},{value}" for day, value in enumerate(values.split(), 1)))
    return [event.split()[1] for event in listed(events)["1"]]


def test_a_cell_gives_an_event_for_each_code_and_a_repeat_counts_once(tmp_path):
    events = table(tmp_path, '1,2010-01-01,"401.9,162.9"', "1,2010-01-01,1629", "2,2010-01-02,V1011|25000|4019")
    assert {name: sorted(rows) for name, rows in listed(events).items()} == {
        "1": ["2010-01-01 ICD9CM/162.9", "2010-01-01 ICD9CM/401.9"],
        "2": ["2010-01-02 ICD9CM/250.00", "2010-01-02 ICD9CM/401.9", "2010-01-02 ICD9CM/V10.11"],
    }
    assert len(events.codes) == 4 and dropped(events) == {"repeating a code of the same visit": 1}


def test_a_code_of_both_revisions_follows_its_visit_then_its_month_then_the_calendar(tmp_path):
    around = ["1,2012-03-05,I10", "9,2012-03-01,4019", "9,2012-03-02,4019", "9,2017-06-01,25000"]
    days = ["2012-03-05", "2012-03-05", "2017-06-20", "2015-09-30", "2015-10-01"]
    found = listed(table(tmp_path, *around, *(f"{number},{day},E8352" for number, day in enumerate(days, 1))))
    is_hypercalcaemia = [f"{day} ICD10CM/E83.52" in found[str(number)] for number, day in enumerate(days, 1)]
    assert is_hypercalcaemia == [True, False, False, False, True]
    assert found["2"] == ["2012-03-05 ICD9CM/E835.2"]


@pytest.mark.parametrize(
    ("values", "last"),
    [
        ("401.9 20610", "CPT4/20610"),
        ("401.9 25000", "ICD9CM/250.00"),
        ("401.9 99213 25000", "CPT4/25000"),
        ("I10 E8810", "ICD10CM/E88.10"),
        ("4019 20280", "ICD9CM/202.80"),
        ("4019 17000", "CPT4/17000"),
        ("40190 16290", "ICD9CM/162.90"),
        ("E119 99213 20610", "CPT4/20610"),
        ("E119 99213 C9290", "ICD10CM/C92.90"),
        ("E11.9 99213 C9290", "HCPCS/C9290"),
    ],
)
def test_a_procedure_is_told_from_a_diagnosis_by_the_codes_beside_it(tmp_path, values, last):
    assert codes_read(tmp_path, values)[-1] == last


def test_a_code_that_may_be_a_cancer_or_a_procedure_is_refused(tmp_path):
    with pytest.raises(UserError, match="a procedure or a cancer"):
        codes_read(tmp_path, "4019 99213 20610")


def test_the_atc_table_maps_drugs_of_each_system(tmp_path):
    (tmp_path / "atc.csv").write_text("drug,atc\n0002-1433-80,A10BJ05\n197361,C08CA01\nA034159345,N02BE01\n")
    drugs = ["NDC/00002143380", "NDC/0002-1433-80", "RxNorm/197361", "NHIDRUG/A034159345", "NDC/00597007541"]
    rows = (f"1,2010-01-0{day},{drug}" for day, drug in enumerate(drugs, 1))
    found = [event.split()[1] for event in listed(table(tmp_path, *rows, atc_table=str(tmp_path / "atc.csv")))["1"]]
    assert found == ["ATC/A10BJ05", "ATC/A10BJ05", "ATC/C08CA01", "ATC/N02BE01", "NDC/00597007541"]


@pytest.mark.parametrize(
    ("cell", "codes"),
    [
        ("C50.911 ruled out", "RULED_OUT/ICD10CM/C50.911"),
        ("Breast cancer (C50.911), suspected", "SUSPECTED/ICD10CM/C50.911"),
        ("C50.911 - cancer of the breast (family history); I10", "FAMILY/ICD10CM/C50.911 ICD10CM/I10"),
        ("I10 r/o C50.911", "ICD10CM/I10 SUSPECTED/ICD10CM/C50.911"),
        ("C50.911, C78.7 (probable)", "ICD10CM/C50.911 SUSPECTED/ICD10CM/C78.7"),
        ("No evidence of C50.911", "RULED_OUT/ICD10CM/C50.911"),
        ("C50.911 - cancer of the breast, history of smoking", "ICD10CM/C50.911"),
    ],
)
def test_a_clause_before_or_after_a_code_qualifies_that_code_alone(cell, codes):
    assert [reading.candidates[0] for reading in read(f"ICD10CM/{cell}")] == codes.split()


def test_a_label_makes_no_cancer_of_a_procedure_and_a_national_ending_loses_none():
    spelt = {
        "ICD9CM/15738": "CPT4/15738",
        "ICD9CM/20410": "ICD9CM/204.10",
        "ICD10/C2617": "HCPCS/C2617",
        "ICD10/C3499": "ICD10CM/C34.99",
        "ICD10/C187D": "ICD10CM/C18.7D",
        "ICD10/C3490XX": "ICD10CM/C34.90XX",
        "ICD10/C61XD": "ICD10CM/C61.XD",
    }
    assert {written: spell(written) for written in spelt} == spelt
