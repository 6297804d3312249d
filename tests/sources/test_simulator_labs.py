import duckdb
import numpy as np
import pyarrow as pa
import pytest

from catchfm.sources.config import DataConfig
from catchfm.sources.convert import convert
from catchfm.sources.simulator.config import MessConfig, SimulatorConfig
from catchfm.sources.simulator.truth import true_risk
from tests.sources.reading import table_of

_PEOPLE = """
    SELECT subject_id, min(time) FILTER (code LIKE 'ICD9CM/162%') AS diagnosed,
        max(text_value) FILTER (code = 'ATTRIBUTE/smoking') AS smoking,
        max(time) FILTER (code IN ('MEDS_DEATH', 'COVERAGE/end')) AS gone,
        min(time) FILTER (code = 'COVERAGE/start') AS entered, min(time) FILTER (code = 'MEDS_BIRTH') AS born
    FROM events GROUP BY ALL
"""


def simulated(folder, patients, **settings):
    config = SimulatorConfig(years=6, visit_rate=0.4, background_codes=20, incidence_scale=2, **settings)
    return convert(DataConfig(patients=patients, simulator=config), folder)


def population(folder, **settings):
    events = simulated(folder / "events", 5000, labs=True, smoking=True, **settings)
    db = duckdb.connect()
    db.register("events", table_of(events))
    db.execute(f"CREATE TABLE people AS {_PEOPLE}")
    return events, db


def platelets(db, first_day, last_day):
    """The median in those days before a diagnosis of lung cancer."""
    return db.sql(f"""
        SELECT median(numeric_value) FROM events JOIN people USING (subject_id)
        WHERE code = 'LOINC/777-3' AND date_diff('day', time, diagnosed) BETWEEN {last_day} AND {first_day}
    """).fetchall()[0][0]


def smokers_ratio(db):
    adults = "SELECT smoking, avg((diagnosed IS NOT NULL)::INT) FROM people WHERE born < '1990-01-01' GROUP BY 1"
    shares = dict(db.sql(adults).fetchall())
    return shares["current"] / shares["never"]


def test_labs_add_results_and_change_no_other_event(tmp_path):
    mess = MessConfig(leavers=0.1)
    plain = table_of(simulated(tmp_path / "plain", 200, mess=mess))
    with_labs = table_of(simulated(tmp_path / "labs", 200, mess=mess, labs=True))
    assert plain.column_names == ["subject_id", "time", "code"]
    is_lab = np.char.startswith(with_labs["code"].to_pylist(), "LOINC/")
    assert is_lab.any()
    assert with_labs.filter(~is_lab).select(plain.column_names).equals(plain)


def test_smoking_and_platelets_foretell_lung_cancer_and_the_true_risk_knows(tmp_path):
    events, db = population(tmp_path)
    assert smokers_ratio(db) > 3
    assert 280 < platelets(db, 360, 100) < platelets(db, 30, 1)
    for habit in ("never", "current"):
        rows = db.sql(f"""
            SELECT subject_id, TIMESTAMP '2009-12-31' AS prediction_time,
                coalesce(diagnosed < '2013-01-01', false) AS case
            FROM people WHERE smoking = '{habit}' AND entered < prediction_time
                AND coalesce(least(diagnosed, gone) >= '2010-01-01', true)
        """).to_arrow_table()
        expected = true_risk(events, "lung", rows, 0, 36).sum()
        assert rows["case"].cast(pa.int8()).to_numpy().sum() == pytest.approx(expected, abs=3 * expected**0.5)


def test_under_null_outcomes_only_the_work_up_shows(tmp_path):
    _, db = population(tmp_path, null_outcomes=True)
    usual = db.sql("SELECT median(numeric_value) FROM events WHERE code = 'LOINC/777-3'").fetchall()[0][0]
    assert smokers_ratio(db) == pytest.approx(1, abs=0.2)
    assert platelets(db, 730, 93) == pytest.approx(usual, rel=0.03)
    assert platelets(db, 30, 1) > 1.3 * usual
