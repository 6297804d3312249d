"""A small extract in several files, with labs, attributes and people who leave."""

import duckdb
import pyarrow.parquet as pq

from catchfm.sources.config import DataConfig
from catchfm.sources.convert import convert
from catchfm.sources.simulator.config import MessConfig, SimulatorConfig

ID_PREFIX = "MEMBER"
_RECORDS = f"""
    SELECT '{ID_PREFIX}' || subject_id AS subject_id, time::DATE AS time, code, numeric_value, unit FROM events
    WHERE time IS NOT NULL AND regexp_matches(code, '^(ICD9|LOINC|NHI)')
"""
_PEOPLE = f"""
    SELECT '{ID_PREFIX}' || subject_id AS subject_id, min(time::DATE) FILTER (code = 'MEDS_BIRTH') AS birth_date,
        right(min(code) FILTER (code LIKE 'Gender/%'), 1) AS sex,
        min(time::DATE) FILTER (code = 'MEDS_DEATH') AS death_date,
        min(text_value) FILTER (code = 'ATTRIBUTE/smoking') AS smoking
    FROM events GROUP BY events.subject_id
"""


def write_extract(folder):
    """Returns the keys that read it."""
    mess = MessConfig(cover=False, leavers=0.2)
    world = SimulatorConfig(6, 0.3, 100, incidence_scale=8, labs=True, smoking=True, mess=mess)
    events = convert(DataConfig(patients=1500, simulator=world), folder / "simulated")
    (folder / "claims").mkdir()
    with duckdb.connect() as db:
        db.read_parquet(list(map(str, events.files))).create_view("events")
        for name, years in (("early", "year(time) < 2011"), ("late", "year(time) >= 2011")):
            db.sql(f"FROM ({_RECORDS}) WHERE {years} ORDER BY ALL").write_csv(str(folder / "claims" / f"{name}.csv"))
        db.sql(_PEOPLE).write_csv(str(folder / "people.csv"))
    places = {"data.path": folder / "claims", "data.people": folder / "people.csv"}
    return {"data.source": "table", "data.attributes": ["smoking"], **places}


def read(file):
    return pq.ParquetFile(file).read()


def arguments(keys):
    return [f"{key}={value}".replace("'", "") for key, value in keys.items()]
