"""Small simulated versions of the files and runs that the manual's commands take for granted."""

from pathlib import Path

import duckdb

import catchfm
from catchfm.config import load_config
from catchfm.sources.convert import convert, load_events
from catchfm.sources.simulator.nhird import write_nhird
from tests.transfer.ehrshot import write_assets

# Each record with its patient's birth and sex. The simulator's last day, 2013-12-31, becomes 2024-12-31.
_RECORDS = """
    WITH events AS (SELECT subject_id, time::DATE + 4018 AS time, code FROM read_parquet($files)),
    people AS (
        SELECT subject_id, min(time) FILTER (code = 'MEDS_BIRTH') AS birth_date,
            right(min(code) FILTER (code LIKE 'Gender/%'), 1) AS sex
        FROM events GROUP BY ALL
    )
    SELECT subject_id, time, split_part(code, '/', 2) AS code, split_part(code, '/', 1) AS system, birth_date, sex
    FROM events JOIN people USING (subject_id) WHERE code LIKE 'ICD9CM/%' ORDER BY ALL
"""
_TABLES = {
    "claims.csv": "FROM records",
    "members.csv": "SELECT subject_id, time::DATE + 4018 AS time, code FROM read_parquet($files)",
    "export.csv": """SELECT 'M' || subject_id AS MRN, strftime(time, '%m/%d/%Y %H:%M') AS "Service Date",
        code AS "Dx Code", strftime(birth_date, '%m/%d/%Y') AS DOB, sex AS Gender FROM records""",
    "data/site_b/person.csv": """SELECT DISTINCT -subject_id AS person_id, year(birth_date) AS year_of_birth,
        if(sex = 'F', 8532, 8507) AS gender_concept_id FROM records""",
    "data/site_b/condition_occurrence.csv": """SELECT -subject_id AS person_id, 0 AS condition_concept_id,
        time AS condition_start_date, code AS condition_source_value FROM records""",
    "data/mimic/patients.csv": """SELECT DISTINCT subject_id, sex AS gender, 2024 - year(birth_date) AS anchor_age,
        2024 AS anchor_year, NULL AS dod FROM records""",
    "data/mimic/admissions.csv": """SELECT DISTINCT subject_id, subject_id || '-' || time AS hadm_id, time AS dischtime
        FROM records""",
    "data/mimic/diagnoses_icd.csv": """SELECT subject_id || '-' || time AS hadm_id, 9 AS icd_version,
        replace(code, '.', '') AS icd_code FROM records""",
}
_PLAN = {
    "members": """SELECT 'M' || subject_id AS member_id, min(day) FILTER (code = 'MEDS_BIRTH') AS dob,
        right(min(code) FILTER (code LIKE 'Gender/%'), 1) AS sex, min(day) FILTER (code = 'MEDS_DEATH') AS died,
        min(day) FILTER (code = 'COVERAGE/start') AS enrol_start, max(day) FILTER (code = 'COVERAGE/end') AS enrol_end,
        min(text_value) FILTER (code = 'ATTRIBUTE/smoking') AS smoking, 2013 - year(dob) AS legacy_score
        FROM events GROUP BY subject_id""",
    "claims": """SELECT member_id, svc_date, dx[1] AS dx1, dx[2] AS dx2, dx[3] AS dx3, dx[4] AS dx4, dx[5] AS dx5
        FROM (SELECT 'M' || subject_id AS member_id, day AS svc_date, list(code[8:] ORDER BY code) AS dx
              FROM events WHERE code LIKE 'ICD9CM/%' GROUP BY ALL)""",
    "labs": """SELECT 'M' || subject_id AS member_id, day AS svc_date, split_part(code, '/', 2) AS test,
        numeric_value AS result, unit FROM events WHERE numeric_value IS NOT NULL""",
}
_TEXTS = {
    "screened.csv": b"member_id\nM1\nM2\nM3\n",
    "data/hospital/visits.csv": "病歷號,就醫日期,code\nA1,099/03/04,1629\n".encode("cp950"),
    "data/insurer/claims.csv": b"member,claim,discharged\nA1,7,2020-03-04\n",
    "data/insurer/lines.csv": b"claim,status,dx1,dx2\n7,paid,C3410,R05\n",
    "gem_pcsi9.txt": b"0BJ08ZZ 3322 10000\n",
    "ICD9CM_SNOMED_MAP_1TO1.txt": b"ICD_CODE\tSNOMED_CID\n401.9\t59621000\n460\t82272006\n786.30\t66857006\n",
}
_FOLDERS = {
    "data/nhird": lambda path: write_nhird(_simulated(), path),
    "data/site": lambda path: convert(_simulated(), path),
    "data/november": lambda path: _write_plan(path, "2013-11-30"),
    "data/december": lambda path: _write_plan(path, "2013-12-31"),
    "EHRSHOT_ASSETS": write_assets,
    "RUN": lambda path: catchfm.run("fm_tiny", out=path),
    "runs/fm": lambda path: catchfm.run("fm_tiny", out=path),
    "runs/trees": lambda path: catchfm.run("lightgbm", out=path),
}


def provide(name):
    """Write the stand-in of that name in the working folder, if there is one and the page has not made its own."""
    if Path(name).exists():
        return
    for file in (Path(file) for file in [*_TABLES, *_TEXTS, *_FOLDERS]):
        if name not in (str(file), str(file.parent) if file.suffix else None):
            continue
        file.parent.mkdir(parents=True, exist_ok=True)
        if str(file) in _FOLDERS:
            _FOLDERS[str(file)](file)
        elif str(file) in _TEXTS:
            file.write_bytes(_TEXTS[str(file)])
        else:
            files = list(map(str, load_events(_simulated()).files))
            query = f"WITH records AS ({_RECORDS}) {_TABLES[str(file)]}"
            duckdb.connect().sql(query, params={"files": files}).write_csv(str(file))


def _simulated():
    return load_config(with_model=False).data


def _write_plan(folder, last_day):
    """A health plan's wide extract, as it stood on that day."""
    data = _simulated()
    data.simulator.labs = data.simulator.smoking = True
    values = {"files": list(map(str, load_events(data).files)), "last_day": last_day}
    events = "SELECT *, time::DATE AS day FROM read_parquet($files) WHERE coalesce(day <= $last_day::DATE, true)"
    folder.mkdir()
    for name, query in _PLAN.items():
        duckdb.connect().sql(f"WITH events AS ({events}) {query}", params=values).write_csv(str(folder / f"{name}.csv"))
