"""Finds the attributes that give the label away, as one that was filled in after the prediction time does.

An attribute is reported if it beats chance by far, and it tells the classes apart better than any risk factor would,
or has a value that almost only cases have, or holds dates after the prediction time.
"""

from math import sqrt
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catchfm.base.partitions import Work
from catchfm.cohort.database import CohortDatabase
from catchfm.cohort.partitions import create_by_partition
from catchfm.sources.events import ATTRIBUTE

_SAMPLED_CASES = 5000  # and ten times as many controls
_STANDARD_ERRORS = 3.5
_TOO_GOOD_AUROC = 0.9
# A mark of cases is a value that this share of them have, and that is surely so many times rarer in controls.
_MARKED_SHARE = 0.1
_MARKED_RATIO = 25
_BINS = 20
_FOLDS = 5

# One row for each patient, which for a case is the row with the outcome.
_ROWS = """
    WITH patients AS (
        SELECT subject_id, boolean_value, last_day FROM cohort WHERE split <> 'held_out' AND NOT censored
        QUALIFY row_number() OVER (
            PARTITION BY subject_id ORDER BY boolean_value DESC, hash(subject_id, prediction_time)
        ) = 1
    )
    (FROM patients WHERE boolean_value ORDER BY hash(subject_id) LIMIT $cases)
    UNION ALL (FROM patients WHERE NOT boolean_value ORDER BY hash(subject_id) LIMIT 10 * $cases)
"""
_CURRENT = """
    WITH valued AS (
        FROM read_parquet($event_files, hive_partitioning = false, union_by_name = true)
        UNION ALL BY NAME SELECT NULL::FLOAT AS numeric_value, NULL::VARCHAR AS text_value WHERE false
    )
    SELECT subject_id, code, numeric_value, text_value, try_cast(text_value AS DATE) AS day
    FROM valued JOIN attribute_rows USING (subject_id)
    WHERE starts_with(code, $prefix) AND (time IS NULL OR time::DATE <= last_day)
    QUALIFY row_number() OVER (
        PARTITION BY subject_id, code ORDER BY time DESC NULLS LAST, numeric_value DESC, text_value DESC
    ) = 1
"""
_OF_ONE = """
    SELECT boolean_value, coalesce(numeric_value::DOUBLE, day - DATE '1970-01-01') AS number,
           coalesce(text_value, '') AS text, coalesce(day > last_day, false) AS is_later
    FROM attribute_rows LEFT JOIN (FROM current_attributes WHERE code = $code) USING (subject_id)
    ORDER BY boolean_value, hash(subject_id)
"""


def attribute_giveaways(db: CohortDatabase, work: Work) -> list[dict[str, Any]]:
    """On `train` and `tuning`, in the form of `measure_leakage`."""
    codes = sorted(code for code in db.events.codes["code"].to_pylist() if code.startswith(ATTRIBUTE))
    if not codes:
        return []
    db.create("attribute_rows", _ROWS, cases=_SAMPLED_CASES)
    create_by_partition(db, work, "current_attributes", _CURRENT, ["attribute_rows"], prefix=ATTRIBUTE)
    found = []
    for code in codes:
        if finding := _examine(db.table(_OF_ONE, code=code)):
            clue, auroc = finding
            name = code.removeprefix(ATTRIBUTE)
            description = (
                f"The attribute {name} {clue}. Take it out of data.attributes, unless it was known at each "
                "prediction time."
            )
            found.append({"name": code, "description": description, "auroc": auroc, "share": abs(2 * auroc - 1)})
    return found


def _examine(rows: pa.Table) -> tuple[str, float] | None:
    """What is wrong with an attribute, and its AUROC alone."""
    labels = rows["boolean_value"].to_numpy()
    case_count = labels.sum()
    control_count = len(labels) - case_count
    if not (case_count and control_count):
        return None
    _, rank = np.unique(-_rates_in_other_folds(_groups(rows), labels), return_inverse=True)
    # These run from the likeliest cases down.
    cases = np.bincount(rank, labels)
    controls = np.bincount(rank, ~labels)
    tp = np.cumsum(cases)
    fp = np.cumsum(controls)
    auroc = float((controls * (tp - cases / 2)).sum() / (case_count * control_count))
    tie_correction = 1 - (((cases + controls) / len(labels)) ** 3).sum()
    error = sqrt(tie_correction * len(labels) / (12 * case_count * control_count))
    if auroc - 0.5 <= _STANDARD_ERRORS * error:
        return None

    if rows["is_later"].to_numpy().any():
        return "holds dates after the prediction time", auroc
    if auroc >= _TOO_GOOD_AUROC:
        return "tells cases from controls almost alone", auroc
    log_ratio = np.log((tp + 0.5) / case_count / ((fp + 0.5) / control_count))
    least_ratio = np.exp(log_ratio - 2 * np.sqrt(1 / (tp + 0.5) + 1 / (fp + 0.5)))
    if ((tp >= _MARKED_SHARE * case_count) & (least_ratio >= _MARKED_RATIO)).any():
        return "has values that almost only cases have", auroc
    return None


def _groups(rows: pa.Table) -> np.ndarray:
    """Each row's category, or the quantile of its number or date. Having no value is a category."""
    groups = pc.dictionary_encode(rows["text"].combine_chunks()).indices.to_numpy().astype(np.int64)
    numbers = rows["number"].to_numpy()
    is_number = ~np.isnan(numbers)
    if is_number.any():
        numbers = numbers[is_number]
        edges = np.unique(np.quantile(numbers, np.arange(1, _BINS) / _BINS))
        # A value that many share, and so is an edge, has a group to itself.
        groups[is_number] = (
            groups.max() + 1 + np.searchsorted(edges, numbers) + np.searchsorted(edges, numbers, "right")
        )
    return groups


def _rates_in_other_folds(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The share of cases in each row's group, without the row's own fold: an ID would otherwise look perfect."""
    fold = np.arange(len(labels)) % _FOLDS
    size = groups.max() + 1
    rates = np.empty(len(labels))
    for number in range(_FOLDS):
        own = fold == number
        cases = np.bincount(groups[~own], labels[~own], size)
        everyone = np.bincount(groups[~own], minlength=size)
        rates[own] = ((cases + labels.mean()) / (everyone + 1))[groups[own]]
    return rates
