from tests.sources.reading import about, converted, listed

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
