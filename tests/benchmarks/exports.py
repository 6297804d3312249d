"""A simulated population in each source's own files."""

import duckdb

from catchfm.sources.config import DataConfig
from catchfm.sources.convert import convert
from catchfm.sources.events import Events
from catchfm.sources.simulator.nhird import write_nhird
from catchfm.sources.simulator.population import simulate

_VIEWS = """
    CREATE TABLE people AS
    SELECT subject_id AS id, min(time::DATE) FILTER (code = 'MEDS_BIRTH') AS born, bool_or(code = 'Gender/F') AS female
    FROM events GROUP BY ALL;
    CREATE TABLE records AS
    SELECT subject_id AS id, time::DATE AS day, dense_rank() OVER (ORDER BY subject_id, time) AS visit, code,
        split_part(code, '/', 1) AS system, replace(split_part(code, '/', 2), '.', '') AS bare,
        100000000 + hash(code) % 899999999 AS number
    FROM events WHERE regexp_matches(code, '^(ICD9|NHI)') ORDER BY visit;
    CREATE VIEW diagnoses AS FROM records WHERE system = 'ICD9CM';
    CREATE VIEW others AS FROM records WHERE system != 'ICD9CM';
"""


def _slots(name, count, values="[]::TEXT[]"):
    return ", ".join(f"({values})[{n}] AS {name}_{n}" for n in range(1, count + 1))


# Where a source has no place for a simulated drug or order, it is given an invented number as a drug.
_FILES = {
    "table": {
        "claims.csv": """SELECT 'P' || id AS subject_id, day AS time, code, born AS birth_date,
            if(female, 'F', 'M') AS sex FROM records JOIN people USING (id) ORDER BY day""",
    },
    "omop": {
        "person.csv": """SELECT id AS person_id, year(born) AS year_of_birth,
            if(female, 8532, 8507) AS gender_concept_id FROM people""",
        "concept.csv": """SELECT DISTINCT number AS concept_id, code AS concept_name, 'Drug' AS domain_id,
            if(system = 'ICD9CM', system, 'RxNorm') AS vocabulary_id, split_part(code, '/', 2) AS concept_code
            FROM records""",
        "visit_occurrence.csv": """SELECT DISTINCT visit AS visit_occurrence_id, id AS person_id,
            day AS visit_start_date, day AS visit_end_date FROM records""",
        "condition_occurrence.csv": """SELECT id AS person_id, 0 AS condition_concept_id, day AS condition_start_date,
            number AS condition_source_concept_id, visit AS visit_occurrence_id FROM diagnoses""",
        "drug_exposure.csv": """SELECT id AS person_id, number AS drug_concept_id, day AS drug_exposure_start_date,
            visit AS visit_occurrence_id FROM others""",
    },
    "mimic": {
        "patients.csv": """SELECT id AS subject_id, if(female, 'F', 'M') AS gender, 2013 - year(born) AS anchor_age,
            2013 AS anchor_year, NULL AS dod FROM people""",
        "admissions.csv": """SELECT DISTINCT id AS subject_id, visit AS hadm_id, day::TIMESTAMP AS dischtime
            FROM records""",
        "diagnoses_icd.csv": "SELECT visit AS hadm_id, 9 AS icd_version, bare AS icd_code FROM diagnoses",
        "prescriptions.csv": """SELECT id AS subject_id, day::TIMESTAMP AS starttime, code AS drug, number AS ndc
            FROM others""",
    },
    "synpuf": {
        "DE1_0_2008_Beneficiary_Summary_File.csv": """SELECT hex(hash(id)) AS DESYNPUF_ID,
            strftime(born, '%Y%m%d') AS BENE_BIRTH_DT, NULL AS BENE_DEATH_DT, if(female, 2, 1) AS BENE_SEX_IDENT_CD,
            12 AS BENE_HI_CVRAGE_TOT_MONS, 12 AS BENE_SMI_CVRAGE_TOT_MONS FROM people""",
        "DE1_0_Carrier_Claims.csv": f"""SELECT hex(hash(id)) AS DESYNPUF_ID, strftime(day, '%Y%m%d') AS CLM_THRU_DT,
            {_slots("ICD9_DGNS_CD", 8, "codes")}, {_slots("LINE_ICD9_DGNS_CD", 13, "codes[9:]")},
            {_slots("HCPCS_CD", 13)} FROM (SELECT id, day, list(bare) AS codes FROM diagnoses GROUP BY ALL)""",
        "DE1_0_Prescription_Drug_Events.csv": """SELECT hex(hash(id)) AS DESYNPUF_ID,
            strftime(day, '%Y%m%d') AS SRVC_DT, '00' || number AS PROD_SRVC_ID FROM others""",
    },
    "ehrshot": {
        "person_id_map.csv": "SELECT id AS omop_person_id, ['train', 'val', 'test'][id % 3 + 1] AS split FROM people",
        "ehrshot.csv": """
            SELECT id AS patient_id, day::TIMESTAMP AS start,
                if(system = 'ICD9CM', 'SNOMED/', 'RxNorm/') || number AS code,
                if(system = 'ICD9CM', 'condition_occurrence', 'drug_exposure') AS omop_table FROM records
            UNION ALL SELECT id, born, unnest(['SNOMED/3950001', if(female, 'Gender/F', 'Gender/M')]), 'person'
            FROM people""",
    },
}
SOURCES = ["meds", "nhird", *_FILES]


def export(data, source, folder):
    """The path of that source's files in the folder, which are written unless they are there."""
    path = folder / source
    if path.exists():
        return path
    if source == "meds":
        convert(data, path)
    elif source == "nhird":
        write_nhird(data, path)
    else:
        with duckdb.connect() as db:
            db.read_parquet(list(map(str, Events(export(data, "meds", folder)).files))).create_view("events")
            db.execute(_VIEWS)
            path.mkdir()
            for name, query in _FILES[source].items():
                db.sql(query).write_csv(str(path / name))
    return path


def patients_with(events):
    """The settings of a population with about so many events."""
    sample = sum(len(chunk.events) for chunk in simulate(DataConfig(patients=2000)))
    return DataConfig(patients=round(events * 2000 / sample))
