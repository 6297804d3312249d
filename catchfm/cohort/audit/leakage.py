"""Measures how much of the label a design gives away, on `train` and `tuning`.

Each measure is one number for a row, with nothing fitted. Its `share` is |2 AUROC - 1|: 0 if it says nothing of the
label, and 1 if it tells every case from every control.
"""

from typing import Any

from catchfm.cohort.database import CohortDatabase

_WORK_UP_MONTHS = 3

# A year earlier, the same months show how many new codes are usual for the patient.
_WORK_UP = f"""
    SELECT boolean_value,
           count(*) FILTER (WHERE first_seen > last_day - INTERVAL {_WORK_UP_MONTHS} MONTH)
           - count(*) FILTER (WHERE first_seen > last_day - INTERVAL {12 + _WORK_UP_MONTHS} MONTH
                                AND first_seen <= last_day - INTERVAL 12 MONTH) AS score
    FROM sample LEFT JOIN seen USING (subject_id) GROUP BY subject_id, boolean_value
"""
_INDEX_DATE = "SELECT boolean_value, -epoch(index_date) AS score FROM cohort WHERE split <> 'held_out'"
_AUROC = """
    WITH ties AS (
        SELECT score, count(*) FILTER (WHERE boolean_value) AS cases, count(*) - cases AS controls
        FROM ({}) GROUP BY score
    ), ordered AS (
        SELECT *, sum(controls) OVER (ORDER BY score) - controls / 2 AS beaten FROM ties
    )
    SELECT sum(cases * beaten) / nullif(sum(cases) * sum(controls), 0) FROM ordered
"""


def measure_leakage(db: CohortDatabase, marked: dict[bool, float]) -> list[dict[str, Any]]:
    """`marked` is the share of each class's rows that hold a shortcut. An honest design gives an empty list."""
    config = db.config
    found = []
    if marked:
        cases, controls = marked.get(True, 0.0), marked.get(False, 0.0)
        description = (
            f"Codes that the other class never has are in {cases:.0%} of cases and {controls:.0%} of controls."
        )
        found.append(("shortcuts", description, 1 - (1 - cases) * (1 - controls) / 2))
    if config.case_control and config.for_cases_and_controls().gap_months < _WORK_UP_MONTHS:
        description = f"The input holds the work-up: a rise in new codes in its last {_WORK_UP_MONTHS} months."
        found.append(("work_up", description, db.value(_AUROC.format(_WORK_UP))))
    if config.sampling == "last_record":
        description = "Controls are indexed at their last record, so an earlier index date points to a case."
        found.append(("index_date", description, db.value(_AUROC.format(_INDEX_DATE))))
    return [
        {"name": name, "description": description, "auroc": auroc, "share": abs(2 * auroc - 1)}
        for name, description, auroc in found
        if auroc is not None
    ]
