"""From a model's raw log-odds to a person's risk, and the threshold for flagging. Both are fitted on `tuning`."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import expit

from catchfm.errors import UserError
from catchfm.evaluation.baseline import age_and_sex_terms, demographics_of, require_both_classes, weighted_sum
from catchfm.evaluation.incidence import Incidence
from catchfm.metrics.formulas import threshold_at
from catchfm.metrics.logistic import fit_logistic

# In log-odds of risk per standard deviation of the model's output.
_MIN_SLOPE = 0.05
_SLOPE_PRIOR = 5.0
# A tie is broken if it would leave the list shorter than this share of its intended size.
_FULL_ENOUGH = 0.9


@dataclass(frozen=True)
class Calibration:
    """Platt scaling, with an age spline and sex after case-control training. Risk always rises with the model's output.

    `weak` says that on `tuning` it did not, so the slope was held just above zero.

    Trees can give many people one risk. If the list would have to end among them, at `tie_risk`, then `tie_share` of
    the people with that risk get the next float32 up, which is the threshold.
    """

    centre: float
    slope: float
    intercept: float
    age_and_sex: list[float]
    weak: bool
    threshold: float
    tie_risk: float | None = None
    tie_share: float | None = None
    incidence: Incidence | None = None  # a model of format 1 has none
    flagged_share: float | None = None  # of the eligible people, where that set the threshold
    specificity: float | None = None  # that this share gave on tuning

    @classmethod
    def fit(cls, tuning: pa.Table, case_control: bool, specificity: float) -> "Calibration":
        labels = labels_of(tuning)
        log_odds = _log_odds(tuning)
        weights = weights_of(tuning)[None]
        require_both_classes(labels[weights[0] > 0], "tuning")
        centre = float(log_odds.mean())
        spread = float(log_odds.std()) if np.ptp(log_odds) else 1.0
        score = (log_odds - centre) / spread
        person = age_and_sex_terms(*demographics_of(tuning)) if case_control else np.empty((len(labels), 0))
        terms = np.column_stack([score * _SLOPE_PRIOR, person])
        intercept, slope, *others = fit_logistic(terms, labels, weights, ridge=1.0)[0].tolist()
        slope *= _SLOPE_PRIOR
        if weak := not slope >= _MIN_SLOPE:
            slope = _MIN_SLOPE
            intercept, *others = fit_logistic(person, labels, weights, offset=slope * score, ridge=1.0)[0].tolist()
        fitted = cls(centre, slope / spread, intercept, others, weak, threshold=1.0)
        return fitted._with_threshold(tuning, labels, weights[0], specificity)

    @classmethod
    def load(cls, values: dict[str, Any]) -> "Calibration":
        """From what `asdict` gave."""
        incidence = values.get("incidence")
        return cls(**{**values, "incidence": Incidence.load(incidence) if incidence else None})

    def with_horizons(self, eligible: pa.Table, horizons_months: Collection[int]) -> "Calibration":
        """`eligible` holds the tuning rows and those of the tuning patients who were diagnosed inside the gap."""
        return replace(self, incidence=Incidence.fit(eligible, _log_odds(eligible), horizons_months))

    def flagging(self, share: float, eligible: pa.Table, tuning: pa.Table) -> "Calibration":
        """With the threshold that flags this share of the `eligible` rows, whatever became of them."""
        unbroken = replace(self, tie_risk=None, tie_share=None)
        everyone = np.ones(len(eligible))
        fitted = unbroken._with_threshold(eligible, np.zeros(len(eligible), bool), everyone, 1 - share)
        cleared = np.average(fitted.risk(tuning) < fitted.threshold, weights=weights_of(tuning) * ~labels_of(tuning))
        return replace(fitted, flagged_share=share, specificity=float(np.clip(round(cleared, 5), 1e-5, 1 - 1e-5)))

    @property
    def horizons_months(self) -> list[int]:
        return self.incidence.horizons_months if self.incidence else []

    def horizon_risks(self, rows: pa.Table) -> dict[int, np.ndarray]:
        """By months, each row's chance of a diagnosis within that time of t."""
        return self.incidence.risks(rows, _log_odds(rows)) if self.incidence else {}

    def risk(self, rows: pa.Table) -> np.ndarray:
        """Each row's risk, as a float64 that a float32 holds exactly."""
        log_odds = self.intercept + self.slope * (_log_odds(rows) - self.centre)
        if self.age_and_sex:
            log_odds += weighted_sum(age_and_sex_terms(*demographics_of(rows)), self.age_and_sex)
        risk = probability(log_odds)
        if self.tie_share:
            risk[(risk == self.tie_risk) & (_lots(rows) < self.tie_share)] = self.threshold
        return risk

    def _with_threshold(
        self, tuning: pa.Table, labels: np.ndarray, weights: np.ndarray, specificity: float
    ) -> "Calibration":
        risk = self.risk(tuning)
        controls = ~labels & (weights > 0)
        threshold = threshold_at(risk, labels, specificity, weights)
        intended = int((1 - specificity) * weights[controls].sum() + 1e-9)
        flagged = weights[controls & (risk >= threshold)].sum()
        tie_risk = risk[risk < threshold].max()
        # Nothing speaks for screening those at the lowest risk of all, however short the list.
        if flagged >= _FULL_ENOUGH * intended or tie_risk == risk.min():
            return replace(self, threshold=threshold)
        tied = controls & (risk == tie_risk)
        lots = _lots(tuning)[tied]
        order = np.argsort(lots)
        drawn = np.cumsum(weights[tied][order])
        wanted = intended - flagged
        first_left_out = lots[order[np.searchsorted(drawn, wanted, side="right")]]
        # No more than keeps the specificity on these rows, and rounded so that it is nobody's own lot.
        share = float(np.floor(1e4 * min(wanted / drawn[-1], first_left_out)) / 1e4)
        just_above = float(np.nextafter(np.float32(tie_risk), np.float32(1)))
        return replace(self, threshold=just_above, tie_risk=float(tie_risk), tie_share=share)


def probability(log_odds: np.ndarray) -> np.ndarray:
    """The sigmoid in float32, slowed above 99% and near zero, where it would round different scores into a tie."""
    inner = np.clip(log_odds, -30.0, 4.6)
    return expit(np.minimum(inner + np.arcsinh(log_odds - inner), 16.0)).astype(np.float32).astype(np.float64)


def labels_of(rows: pa.Table) -> np.ndarray:
    return rows["boolean_value"].to_numpy()


def weights_of(rows: pa.Table) -> np.ndarray:
    """Each row's censoring weight. The rows that version 0.1.0 stored have none, and each counts once."""
    return rows["weight"].to_numpy().astype(np.float64) if "weight" in rows.column_names else np.ones(len(rows))


def _lots(rows: pa.Table) -> np.ndarray:
    """A number from 0 to 1 for each row, which follows from its subject_id alone (by SplitMix64)."""
    mixed = rows["subject_id"].cast(pa.int64()).to_numpy().view(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed / 2.0**64


def _log_odds(rows: pa.Table) -> np.ndarray:
    log_odds = rows["log_odds"].cast(pa.float64()).to_numpy()
    if broken := int((~np.isfinite(log_odds)).sum()):
        raise UserError(
            f"The model's output is not a finite number for {broken:,} of {len(log_odds):,} rows: "
            "if training diverged, lower the learning rate."
        )
    return log_odds
