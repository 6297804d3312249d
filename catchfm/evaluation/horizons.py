"""How good the risks at each horizon are, among everyone who was eligible."""

from typing import Any

import numpy as np
import pyarrow as pa

from catchfm.cohort.censoring import Censoring, days_in
from catchfm.evaluation.calibration import Calibration
from catchfm.evaluation.incidence import followed_horizons
from catchfm.evaluation.intervals import Estimates, bootstrap, number_patients
from catchfm.metrics.tally import MetricTally


def measure_horizons(
    rows: pa.Table, calibration: Calibration, end: str | None, resamples: int, seed: int
) -> dict[str, dict[str, Any]]:
    """By months, for the model's horizons that these rows can follow. `end` is the data's last day, if it has one."""
    patients = number_patients(rows["subject_id"].to_numpy())
    risks = calibration.horizon_risks(rows)
    tallies = {}
    counts = {}
    for months in followed_horizons(rows, risks):
        # Later rows would add cases and no controls, and their records differ from those of earlier years.
        reached = _reached(rows, months, end)
        if not reached.any():
            continue
        chosen = rows.filter(reached)
        labels, censored, weights = Censoring.fit(chosen).at(chosen, months)
        tallies[months] = MetricTally(
            risks[months][reached], labels, 1.0, patients[reached], weights=weights, brief=True
        )
        counts[months] = {"rows": len(chosen), "cases": int(labels.sum()), "censored": int(censored.sum())}
    resampled = bootstrap(tallies, resamples, seed) if tallies else {}
    return {str(months): counts[months] | _named(result.estimates()) for months, result in resampled.items()}


def _reached(rows: pa.Table, months: int, end: str | None) -> np.ndarray:
    """The rows whose horizon lies within the data."""
    if not end:
        return np.ones(len(rows), bool)
    times = rows["prediction_time"].to_numpy().astype("M8[D]")
    return times + days_in(times, months).astype("m8[D]") <= np.datetime64(end)


def _named(estimates: Estimates) -> Estimates:
    observed = estimates["observed_to_expected"]
    opposite = {"value": observed["value"], "low": observed["high"], "high": observed["low"]}
    return {
        "auroc": estimates["auroc"],
        "auprc": estimates["auprc"],
        "incidence": estimates["prevalence"],
        "expected_to_observed": {key: 1 / value if value else None for key, value in opposite.items()},
    }
