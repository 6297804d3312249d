"""Stratified cross-validation by patient."""

from pathlib import Path

import pyarrow.parquet as pq

from catchfm.cohort.database import CohortDatabase

# Cases, the cohort's other patients and everyone else are dealt out in turn, so each fold has its share of each.
_DEALT = """
    WITH strata AS (
        SELECT subject_id, bool_or(boolean_value) AS is_case FROM unfolded GROUP BY ALL
    ), dealt AS (
        SELECT subject_id, row_number() OVER (ORDER BY is_case DESC NULLS LAST, id_hash, subject_id) - 1 AS place
        FROM splits LEFT JOIN strata USING (subject_id) WHERE split IN ('train', 'tuning', 'held_out')
    ), rest AS (
        SELECT subject_id, row_number() OVER (ORDER BY place) AS turn FROM dealt WHERE place % $folds <> $fold - 1
    )
    SELECT splits.* REPLACE (
        CASE WHEN place IS NULL THEN split
             WHEN turn IS NULL THEN 'held_out'
             WHEN round(turn * $tuning) > round((turn - 1) * $tuning) THEN 'tuning'
             ELSE 'train' END AS split)
    FROM splits LEFT JOIN dealt USING (subject_id) LEFT JOIN rest USING (subject_id)
"""


def hold_out_fold(db: CohortDatabase, unfolded_rows: Path) -> None:
    """Redo `splits` so that `held_out` is one fold. Patients who are set aside for pretraining stay there."""
    train, tuning, _ = db.config.split_fractions
    db.connection.register("unfolded", pq.ParquetFile(unfolded_rows).read(["subject_id", "boolean_value"]))
    db.create("splits", _DEALT, tuning=tuning / (train + tuning))
