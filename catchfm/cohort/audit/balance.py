"""Counts and balance of a cohort's rows."""

from math import sqrt
from typing import Any

from catchfm.cohort.config import SPLITS
from catchfm.cohort.database import CohortDatabase

_TRAITS = {"age": "age", "female": "(sex = 'F')::INTEGER", "history_years": "history_days / 365.25", "visits": "visits"}


def count_splits(db: CohortDatabase, table: str, splits: tuple[str, ...] = SPLITS) -> dict[str, dict[str, int]]:
    counts = db.records(
        f"""SELECT split, count(*) AS rows, count(DISTINCT subject_id) AS patients,
                   count(*) FILTER (WHERE boolean_value) AS cases
            FROM {table} GROUP BY split"""
    )
    found = {row.pop("split"): row for row in counts}
    return {split: found.get(split, {"rows": 0, "patients": 0, "cases": 0}) for split in splits}


def balance(db: CohortDatabase) -> list[dict[str, Any]]:
    """Each trait's mean among case and control rows, and their difference in pooled standard deviations."""
    moments = ", ".join(f"[avg({trait}), var_samp({trait})] AS {name}" for name, trait in _TRAITS.items())
    classes = {
        row["boolean_value"]: row for row in db.records(f"SELECT boolean_value, {moments} FROM cohort GROUP BY 1")
    }
    table = []
    for name in _TRAITS:
        cases, case_variance = classes.get(True, {}).get(name, (None, None))
        controls, control_variance = classes.get(False, {}).get(name, (None, None))
        difference = None
        if case_variance is not None and control_variance is not None:
            spread = sqrt((case_variance + control_variance) / 2)
            if spread:
                difference = (cases - controls) / spread
            elif cases == controls:
                difference = 0.0
        table.append({"name": name, "cases": cases, "controls": controls, "standardised_difference": difference})
    return table
