"""What a finished run hands over to be measured, and the risks that follow from it."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from catchfm.evaluation.baseline import DemographicBaseline, demographics_of
from catchfm.evaluation.calibration import Calibration, labels_of, weights_of

if TYPE_CHECKING:
    from catchfm.cohort.cohort import Cohort
    from catchfm.evaluation.comparators.loading import Scores


@dataclass
class Evidence:
    """The tables are cohort rows with the model's `log_odds`. All but `design_held_out` are population rows."""

    cohort: "Cohort"
    calibration: Calibration
    tuning: pa.Table
    held_out: pa.Table
    in_gap: pa.Table
    design_held_out: pa.Table | None
    true_risk: np.ndarray | None  # the simulator's, for each held_out row
    source: dict[str, Any]
    model: str
    config: dict[str, Any]
    curves: dict[str, dict[str, list]] = field(default_factory=dict)  # phase -> name -> [[step, value], ...]
    extra: dict[str, Any] = field(default_factory=dict)  # merged into metrics.json
    people: pa.Table | None = None  # subject_id, and the person columns to report by
    at_risk: pa.Table | None = None  # the rows that the horizons are measured on, if the outcome's day is known
    comparators: dict[str, "Scores"] = field(default_factory=dict)
    outcome: dict[str, Any] | None = None  # the task's recipe, unless the labels came from a file


@dataclass(frozen=True)
class Risks:
    """A risk for each of some rows, and the threshold at which they are flagged."""

    risk: np.ndarray
    threshold: float

    @property
    def flagged(self) -> np.ndarray:
        return self.risk >= self.threshold


def floor_risks(fitted_on: pa.Table, tuning: pa.Table, rows: pa.Table, specificity: float) -> Risks:
    """The floor's risks for `rows`, calibrated and given a threshold on `tuning` as a model is."""
    floor = DemographicBaseline.fit(*_inputs(fitted_on), labels_of(fitted_on), weights_of(fitted_on))

    def scored(table: pa.Table) -> pa.Table:
        kept = {"subject_id": table["subject_id"], "boolean_value": table["boolean_value"], "weight": weights_of(table)}
        return pa.table(kept | {"log_odds": floor.log_odds(*_inputs(table))})

    calibration = Calibration.fit(scored(tuning), False, specificity)
    return Risks(calibration.risk(scored(rows)), calibration.threshold)


def _inputs(rows: pa.Table) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    return *demographics_of(rows), rows["visits"].to_numpy(), rows["days_since_visit"].cast(pa.float64()).to_numpy()
