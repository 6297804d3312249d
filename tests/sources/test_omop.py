import pytest

from catchfm.errors import UserError
from tests.sources.reading import about, converted, dropped, listed

RECORDS = {
    "PERSON.csv": "person_id,gender_concept_id,year_of_birth,month_of_birth\n-5,8532,1950,\n",
    "visit_occurrence.csv": "visit_occurrence_id,person_id,visit_start_date,visit_end_date\n"
    "1,-5,2010-03-01,2010-03-20\n2,-5,2011-01-01,2040-01-01\n",
    "condition_occurrence.csv": "person_id,condition_concept_id,condition_start_date,visit_occurrence_id,"
    "condition_source_value,condition_source_concept_id\n"
    "-5,0,2010-03-01,1,5771   ,0\n-5,11,2011-01-01,2,C3410,10\n-5,11,2012-01-01,,254637007,0\n"
    "-5,11,2013-01-01,,1570,14\n",
    "drug_exposure.csv": "person_id,drug_concept_id,drug_exposure_start_date,drug_exposure_start_datetime,"
    "visit_occurrence_id\n-5,13,2010-03-02,2010-03-02 08:00:00,1\n",
}
VOCABULARY = {
    "CONCEPT.csv": "concept_id\tconcept_name\tdomain_id\tvocabulary_id\tconcept_code\n"
    "0\tNone\tMetadata\tNone\tNo matching concept\n"
    '10\t"Upper lobe\tCondition\tICD10CM\tC34.10\n11\tNSCLC\tCondition\tSNOMED\t254637007\n'
    "12\tLung cancer\tCondition\tSNOMED\t363358000\n13\tMetformin\tDrug\tRxNorm\t6809\n"
    "14\tOurs\tCondition\tSite\t1570\n",
    "CONCEPT_RELATIONSHIP.csv": "concept_id_1\tconcept_id_2\trelationship_id\tinvalid_reason\n"
    "10\t11\tMaps to\t\n10\t13\tMaps to\tD\n11\t10\tMapped from\t\n",
    "CONCEPT_ANCESTOR.csv": "ancestor_concept_id\tdescendant_concept_id\n12\t11\n11\t11\n",
}


def test_conditions_are_dated_at_discharge_and_lead_to_their_ancestors(tmp_path):
    events = converted(tmp_path, "omop", RECORDS | VOCABULARY)
    assert listed(events)["-5"] == [
        "Gender/F",
        "1950-01-01 MEDS_BIRTH",
        "2010-03-02 08:00:00 RxNorm/6809",
        "2010-03-20 ICD9CM/577.1",
        "2011-01-01 ICD10CM/C34.10",
        "2012-01-01 SNOMED/254637007",
        "2013-01-01 SNOMED/254637007",
    ]
    assert about(events, "ICD10CM/C34.10")["parent_codes"] == ["SNOMED/254637007", "SNOMED/363358000"]
    assert about(events, "SNOMED/254637007") == {
        "code": "SNOMED/254637007",
        "description": "NSCLC",
        "parent_codes": ["SNOMED/363358000"],
        "modality": "diagnosis",
    }


def test_without_the_vocabulary_icd_source_values_and_concept_ids_remain(tmp_path):
    events = converted(tmp_path, "omop", RECORDS)
    assert {"2010-03-02 08:00:00 OMOP/13", "2011-01-01 ICD10CM/C34.10", "2012-01-01 OMOP/11"} < set(
        listed(events)["-5"]
    )
    assert about(events, "OMOP/13")["modality"] == "medication"


PERSON = {"person.csv": "person_id,gender_concept_id,year_of_birth\n1,0,\n"}
CONDITIONS = "person_id,condition_concept_id,condition_start_date,condition_source_value"
CHECKUP = {"condition_occurrence.csv": CONDITIONS + "\n1,0,2009-01-01,I10\n"}
CONCEPTS = {
    "concept.csv": """concept_id,concept_name,domain_id,vocabulary_id,concept_code
10,Upper lobe,Condition,ICD10CM,C34.10
11,NSCLC,Condition,SNOMED,254637007
20,Secondary of bone,Measurement,ICD10CM,C79.51
21,Metastasis to bone,Measurement,Cancer Modifier,OMOP1
30,Family history of lung cancer,Observation,SNOMED,429011007
31,Screening,Observation,SNOMED,360156006
32,Family history of lung cancer,Observation,ICD10CM,Z80.1
"""
}


def after_checkup(tmp_path, files, **settings):
    return listed(converted(tmp_path, "omop", PERSON | CHECKUP | files, **settings))["1"][1:]


@pytest.mark.parametrize(
    ("status", "qualifier"),
    [
        ("32902,", ""),
        ("0,POA", ""),
        ("32899.0,", "SUSPECTED/"),
        ("4203942,", "SUSPECTED/"),
        ("0,Ruled out", "RULED_OUT/"),
        ("32906,History of", "HISTORY/"),
    ],
)
def test_a_conditions_status_qualifies_it(tmp_path, status, qualifier):
    text = f"{CONDITIONS},condition_status_concept_id,condition_status_source_value\n1,11,2010-01-01,C34.10,{status}\n"
    assert after_checkup(tmp_path, {"condition_occurrence_2.csv": text}) == [f"2010-01-01 {qualifier}ICD10CM/C34.10"]


@pytest.mark.parametrize(
    ("vocabulary", "expected"),
    [
        (
            CONCEPTS,
            "FAMILY/ICD10CM/C34.10 HISTORY/SNOMED/254637007 SUSPECTED/ICD10CM/C34.10 ICD10CM/Z80.1 "
            "FAMILY/ICD10CM/C34.10 SNOMED/360156006",
        ),
        ({}, "FAMILY/ICD10CM/C34.10 HISTORY/OMOP/11 SUSPECTED/ICD10CM/C34.10 ICD10CM/Z80.1 OMOP/30 OMOP/31"),
    ],
)
def test_an_observation_of_a_disease_is_no_diagnosis(tmp_path, vocabulary, expected):
    rows = ["4167217,11,10,C34.10", "1340204,11,0,", "4219847,,10,C3410", "4210989,11,32,Z80.1"]
    rows += ["30,,10,C34.10", "31,,10,C34.10"]
    text = "person_id,observation_date,observation_concept_id,value_as_concept_id,observation_source_concept_id,"
    text += "observation_source_value\n" + "".join(f"1,2017-01-0{day},{row}\n" for day, row in enumerate(rows, 1))
    events = after_checkup(tmp_path, vocabulary | {"observation.csv": text})
    assert [event.split()[1] for event in events] == expected.split()


@pytest.mark.parametrize("vocabulary", [CONCEPTS, {}])
def test_a_metastasis_and_a_cause_of_death_are_diagnoses(tmp_path, vocabulary):
    files = {
        "measurement.csv": "person_id,measurement_concept_id,measurement_date,measurement_source_value,"
        "measurement_source_concept_id\n1,21,2017-01-01,C79.51,20\n1,0,2017-02-01,C19,0\n",
        "death.csv": "person_id,death_date,cause_concept_id,cause_source_value\n1,2018-01-01,11,C34.10\n",
    }
    assert after_checkup(tmp_path, vocabulary | files) == [
        "2017-01-01 ICD10CM/C79.51",
        "2017-02-01 LOCAL/C19",
        "2018-01-01 ICD10CM/C34.10",
        "2018-01-01 MEDS_DEATH",
    ]


def test_version_6_has_datetimes_and_the_death_in_person(tmp_path):
    files = {
        "person.csv": "person_id,gender_concept_id,year_of_birth,death_datetime\n1,0,,2018-01-01 10:00\n",
        "visit_occurrence.csv": "visit_occurrence_id,person_id,visit_start_date,visit_start_datetime,visit_end_date,"
        "visit_end_datetime\n5,1,,2017-01-01 08:00,,2017-01-09 12:00\n",
        "condition_occurrence_2.csv": "person_id,condition_concept_id,condition_start_datetime,visit_occurrence_id\n"
        "1,11,2017-01-01 08:00,5\n",
    }
    assert after_checkup(tmp_path, files) == ["2017-01-09 12:00:00 OMOP/11", "2018-01-01 10:00:00 MEDS_DEATH"]


def test_periods_inferred_from_encounters_are_no_cover(tmp_path):
    text = "person_id,observation_period_start_date,observation_period_end_date,period_type_concept_id\n"
    files = {"observation_period.csv": text + "1,2010-01-01,2010-12-31,44814724\n1,2012-01-01,2099-12-31,32813\n"}
    events = converted(tmp_path, "omop", PERSON | CHECKUP | files)
    assert listed(events)["1"][1:] == ["2012-01-01 COVERAGE/start"]
    assert dropped(events, "observation_period rows") == {"inferred from encounters": 1}
    assert after_checkup(tmp_path, files, inferred_cover=False)[0] == "2010-01-01 COVERAGE/start"


def test_keys_written_as_floats_still_join_and_a_vocabulary_may_be_quoted(tmp_path):
    files = {
        "concept.csv": '"concept_id"\t"concept_name"\t"domain_id"\t"vocabulary_id"\t"concept_code"\n'
        '4000000\t"A ""small"" cell"\t"Condition"\t"SNOMED"\t"254632001"\n',
        "visit_occurrence.csv": "visit_occurrence_id,person_id,visit_start_date,visit_end_date\n"
        "5,1,2010-12-20,2011-01-09\n",
        "condition_occurrence.csv": CONDITIONS + ",visit_occurrence_id\n1.0,4e+06,2010-12-20,,5.0\n",
    }
    events = converted(tmp_path, "omop", PERSON | files)
    assert listed(events) == {"1": ["2011-01-09 SNOMED/254632001"]}
    assert about(events, "SNOMED/254632001")["description"] == 'A "small" cell'


HEADERLESS = {
    "person.csv": "1,8532,1950,2,3" + "," * 13 + "\n",
    "visit_occurrence.csv": "5,1,9201,2010-01-01,,2010-01-09" + "," * 11 + "\n",
    "death.csv": "",
}


@pytest.mark.parametrize("tail", [",7,5,1629,0,,32899", ",7,5,,1629,0,,32899", "32899,,7,5,,1629,0,"])
def test_files_without_headers_are_read_by_their_versions_order(tmp_path, tail):
    files = HEADERLESS | {"condition_occurrence.csv": f"9,1,11,2010-01-01,,,,32817,{tail}\n".replace(",", "\t")}
    assert listed(converted(tmp_path, "omop", files)) == {
        "1": ["Gender/F", "1950-02-03 MEDS_BIRTH", "2010-01-09 SUSPECTED/ICD9CM/162.9"]
    }


@pytest.mark.parametrize(("tail", "fits"), [(",,5,,,1629,,", "more than one"), (",,", "none")])
def test_an_order_that_cannot_be_told_is_refused(tmp_path, tail, fits):
    with pytest.raises(UserError, match=f"no header, and its columns fit {fits}"):
        converted(tmp_path, "omop", HEADERLESS | {"condition_occurrence.csv": f"9,1,11,2010-01-01,,,,32817,{tail}\n"})


def test_a_local_number_makes_no_cancer_against_the_standard_concept(tmp_path):
    files = {
        "concept.csv": CONCEPTS["concept.csv"]
        + "1,Asthma,Condition,SNOMED,195967001\n2,Lung cancer,Condition,SNOMED,2\n",
        "condition_occurrence_2.csv": CONDITIONS + "\n1,1,2010-01-01,1629\n1,2,2011-01-01,1629\n",
    }
    assert after_checkup(tmp_path, files) == ["2010-01-01 SNOMED/195967001", "2011-01-01 ICD9CM/162.9"]


def test_an_empty_file_of_conditions_and_a_bad_date_are_refused_by_name(tmp_path):
    with pytest.raises(UserError, match=r"condition_occurrence\.csv has no header"):
        converted(tmp_path, "omop", PERSON | {"condition_occurrence.csv": ""})
    with pytest.raises(UserError, match="Column condition_start_date of"):
        converted(tmp_path, "omop", PERSON | {"condition_occurrence.csv": CONDITIONS + "\n1,0,40241,I10\n"})
