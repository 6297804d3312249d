"""Finds the codes, headings and chapters that the model sees in one class only, far beyond chance.

A sample of patients nominates them, and all rows of `train` and `tuning` then confirm them.
"""

from pathlib import Path
from typing import Any

import pyarrow as pa
import yaml

from catchfm.base.partitions import Work
from catchfm.cohort.database import EVENTS, CohortDatabase
from catchfm.cohort.partitions import create_by_partition

_SAMPLED_CASES = 5000  # and twice as many controls
_SAMPLED_POPULATION_CASES = 600  # a population's rules cannot favour a class, so it gets the quicker look
_FALSE_ALARM = 1e-3  # the chance of any false finding, at each level

_AUDITED = """
    SELECT subject_id, prediction_time, boolean_value, sex, age, last_day,
           (last_day - to_months($history_months))::DATE AS opens
    FROM cohort WHERE split <> 'held_out'
"""
# One row for each patient, as the test needs independent rows.
_SAMPLE = f"""
    WITH ranked AS (
        SELECT subject_id, bool_or(boolean_value) AS boolean_value, any_value(id_hash) % 4294967291 AS sort_key
        FROM cohort JOIN splits USING (subject_id, split) WHERE split <> 'held_out' GROUP BY subject_id
    ), chosen AS (
        (FROM ranked WHERE boolean_value ORDER BY sort_key, subject_id LIMIT $cases)
        UNION ALL (FROM ranked WHERE NOT boolean_value ORDER BY sort_key, subject_id LIMIT 2 * $cases)
    )
    SELECT *, concat(sex, floor(age / 10)) AS stratum FROM ({_AUDITED}) JOIN chosen USING (subject_id, boolean_value)
    QUALIFY row_number() OVER (PARTITION BY subject_id ORDER BY md5(concat(sort_key, prediction_time))) = 1
"""
_SEEN = f"""
    SELECT task, subject_id, code, min(time)::DATE AS first_seen
    FROM {EVENTS} JOIN samples USING (subject_id) WHERE time::DATE > opens AND time::DATE <= last_day GROUP BY ALL
"""
_GROUPS = """
    WITH records AS (
        SELECT code, description, regexp_extract(code, '^ICD(9|10)(CM)?/', 1) AS revision,
               split_part(code, '.', 1) AS heading, left(split_part(code, '/', 2), 3) AS start
        FROM codes WHERE modality IS NOT NULL
    )
    SELECT code, 'code' AS level, code AS name, description FROM records
    UNION ALL
    SELECT code, 'heading', heading, 'All codes under ' || heading FROM records WHERE revision <> ''
    UNION ALL
    SELECT code, 'chapter', chapter, title FROM records JOIN chapters USING (revision) WHERE start BETWEEN low AND high
"""
# The chance that all carriers fall in one class is hypergeometric. It is taken within sex and decade of age, or
# pregnancy would look like a shortcut among the non-cases of any cancer.
_SUSPECTS = f"""
    WITH carriers AS (
        SELECT DISTINCT level, name, subject_id FROM seen JOIN code_groups USING (code)
    ), counts AS (
        SELECT level, name, stratum, boolean_value, count(*) AS k
        FROM carriers JOIN sample USING (subject_id) GROUP BY ALL
    ), strata AS (
        SELECT stratum, boolean_value, count(*) AS class, sum(count(*)) OVER (PARTITION BY stratum) AS everyone
        FROM sample GROUP BY stratum, boolean_value
    ), tested AS (
        SELECT level, name, bool_and(boolean_value) = bool_or(boolean_value) AS one_sided,
               sum(lgamma(class + 1) - lgamma(class - k + 1) - lgamma(everyone + 1) + lgamma(everyone - k + 1)) AS log_p
        FROM counts JOIN strata USING (stratum, boolean_value) GROUP BY level, name
    )
    SELECT level, name FROM tested
    QUALIFY one_sided AND log_p + ln(2 * count(*) OVER (PARTITION BY level)) < ln({_FALSE_ALARM})
"""
_CARRIED = f"""
    SELECT DISTINCT level, name, subject_id, prediction_time, boolean_value
    FROM {EVENTS}
    JOIN (FROM code_groups SEMI JOIN suspects USING (level, name)) USING (code)
    JOIN audited USING (subject_id)
    WHERE time::DATE > opens AND time::DATE <= last_day
"""
_CONFIRMED = """
    SELECT level, name, count(*) FILTER (WHERE boolean_value) AS cases, count(*) - cases AS controls
    FROM carried GROUP BY level, name HAVING least(cases, controls) = 0
"""
_LISTED = """
    SELECT name AS code, description, level, cases, controls,
           cases / $cases AS case_share, controls / $controls AS control_share
    FROM confirmed JOIN (SELECT DISTINCT level, name, description FROM code_groups) USING (level, name)
    QUALIFY row_number() OVER (PARTITION BY name ORDER BY level) = 1  -- a heading can be a code as well
    ORDER BY case_share + control_share DESC, name LIMIT 50
"""
_MARKED = """
    SELECT boolean_value, count(DISTINCT (subject_id, prediction_time))
    FROM carried SEMI JOIN confirmed USING (level, name) GROUP BY boolean_value
"""


def draw_sample(db: CohortDatabase, number: int) -> None:
    """From `cohort`, for the task of that number."""
    designed = db.config.case_control or db.config.labels
    db.create(f"sample_{number}", _SAMPLE, cases=_SAMPLED_CASES if designed else _SAMPLED_POPULATION_CASES)


def read_samples(db: CohortDatabase, work: Work, tasks: int) -> None:
    """Find the codes of every task's sample, in one scan."""
    samples = " UNION ALL ".join(f"SELECT {number} AS task, * FROM sample_{number}" for number in range(tasks))
    db.create("samples", samples)
    create_by_partition(db, work, "seen_by_task", _SEEN, ["samples"])
    db.connection.register("chapters", _chapters())
    db.create("code_groups", _GROUPS)


def find_shortcuts(db: CohortDatabase, work: Work, number: int) -> tuple[list[dict[str, Any]], dict[bool, float]]:
    """The 50 commonest shortcuts, and the share of each class's rows with any. It leaves `sample` and `seen`."""
    db.run(f"CREATE OR REPLACE VIEW sample AS FROM sample_{number}")
    db.run(f"CREATE OR REPLACE VIEW seen AS FROM seen_by_task WHERE task = {number}")
    db.create("suspects", _SUSPECTS)
    if not db.value("SELECT count(*) FROM suspects"):
        return [], {}
    db.create("audited", f"FROM ({_AUDITED}) JOIN (SELECT subject_id, part FROM splits) USING (subject_id)")
    create_by_partition(db, work, "carried", _CARRIED, ["audited", "code_groups", "suspects"])
    db.create("confirmed", _CONFIRMED)
    rows = dict(db.run("SELECT boolean_value, count(*) FROM audited GROUP BY boolean_value").fetchall())
    shares = {label: marked / rows[label] for label, marked in db.run(_MARKED).fetchall()}
    return db.records(_LISTED, cases=rows[True], controls=rows[False]), shares


def _chapters() -> pa.Table:
    chapters = yaml.safe_load(Path(__file__).with_name("chapters.yaml").read_bytes())
    return pa.Table.from_pylist(
        [
            {
                "revision": revision,
                "chapter": f"ICD {', '.join(spans)}",
                "title": title,
                "low": span[:3],
                "high": span[4:],
            }
            for title, spans in chapters.items()
            for revision, span in zip(("9", "10"), spans, strict=True)
        ]
    )
