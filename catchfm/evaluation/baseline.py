"""The floor that every report shows: what age, sex, and the number and recency of visits achieve alone."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catchfm.errors import UserError
from catchfm.metrics.logistic import fit_logistic

# Fixed knots, so that a saved model holds nobody's own age or visit count.
_AGE_KNOTS = np.array([30.0, 45.0, 60.0, 75.0, 90.0])
_VISIT_KNOTS = np.array([1.0, 4.0, 15.0, 50.0, 150.0])
_DAYS_SINCE_VISIT_KNOTS = np.array([14.0, 60.0, 180.0, 365.0, 730.0])


@dataclass(frozen=True)
class DemographicBaseline:
    """A ridge logistic regression on sex, splines of age, log visits and log days since a visit, and interactions.

    `sex` is 0 (unknown), 1 (female) or 2 (male). `age` and `days_since_visit` are NaN when there is none.
    """

    intercept: float
    coefficients: list[float]

    @classmethod
    def fit(
        cls,
        age: np.ndarray,
        sex: np.ndarray,
        visits: np.ndarray,
        days_since_visit: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray | None = None,
    ) -> Self:
        labels = np.asarray(labels, bool)
        require_both_classes(labels if weights is None else labels[weights > 0], "training")
        # Rows that nearly agree are fitted as one, which bounds time and memory.
        inputs = _rounded(age, 1 / 2), sex, _rounded(_log(visits), 1 / 8), _rounded(_log(days_since_visit), 1 / 4)
        parts = [np.unique(part, return_inverse=True) for part in (*inputs, labels)]
        keys = np.ravel_multi_index([index for _, index in parts], [len(values) for values, _ in parts])
        _, first, cell = np.unique(keys, return_index=True, return_inverse=True)
        counts = np.bincount(cell, weights)
        terms = _terms(*(values[first] for values in inputs))
        intercept, *coefficients = fit_logistic(terms, labels[first], counts[None], ridge=1.0)[0].tolist()
        return cls(intercept, coefficients)

    def log_odds(
        self, age: np.ndarray, sex: np.ndarray, visits: np.ndarray, days_since_visit: np.ndarray
    ) -> np.ndarray:
        """The terms of recency come last, as a model that version 0.1.0 saved has no coefficients for them."""
        terms = _terms(age, sex, _log(visits), _log(days_since_visit))
        return self.intercept + weighted_sum(terms[:, : len(self.coefficients)], self.coefficients)


def require_both_classes(labels: np.ndarray, split: str) -> None:
    if labels.all() or not labels.any():
        raise UserError(
            f"The {split} split has {labels.sum():,} cases in {len(labels):,} rows, and needs both cases and controls: "
            "use more patients, a commoner cohort.task or a longer cohort.horizon_months."
        )


def demographics_of(rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """The age and sex of cohort rows, as the floor takes them."""
    sex = pc.index_in(rows["sex"].cast(pa.string()), pa.array(["", "F", "M"])).fill_null(0)
    return rows["age"].cast(pa.float64()).to_numpy(), sex.to_numpy().astype(np.int8)


def age_and_sex_terms(age: np.ndarray, sex: np.ndarray) -> np.ndarray:
    """Age, sex, the curvature of age, and flags for unknowns. Each is scaled by the effect that a unit ridge allows."""
    age = np.asarray(age, np.float64)
    decades = (np.nan_to_num(age, nan=60.0) - 60) / 10
    male = (sex == 2).astype(np.float64) - (sex == 1)
    return np.column_stack([decades, male, 0.5 * _curvature(decades, (_AGE_KNOTS - 60) / 10), np.isnan(age), sex == 0])


def weighted_sum(terms: np.ndarray, coefficients: list[float]) -> np.ndarray:
    """A matrix product whose rounding does not depend on a row's position, so that equal people stay tied."""
    return (terms * coefficients).sum(axis=1)


def _terms(age: np.ndarray, sex: np.ndarray, log_visits: np.ndarray, log_days: np.ndarray) -> np.ndarray:
    person = age_and_sex_terms(age, sex)
    decades, male = person[:, :2].T
    contact = log_visits - 2.5
    contact_curvature = 0.5 * _curvature(contact, _log(_VISIT_KNOTS) - 2.5)
    interactions = 0.1 * np.column_stack([decades * male, decades * contact, male * contact])
    absence = np.nan_to_num(log_days - 4)
    absence_curvature = 2 * _curvature(absence, _log(_DAYS_SINCE_VISIT_KNOTS) - 4)
    recency = [absence, absence_curvature, 0.1 * absence * contact, np.isnan(log_days)]
    return np.column_stack([person, contact, contact_curvature, interactions, *recency])


def _log(counts: np.ndarray) -> np.ndarray:
    return np.log1p(np.asarray(counts, np.float64))


def _rounded(values: np.ndarray, step: float) -> np.ndarray:
    return np.round(np.asarray(values, np.float64) / step) * step


def _curvature(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The non-linear terms of a restricted cubic spline, which is straight beyond its outer knots."""
    cubes = np.maximum(values[:, None] - knots, 0) ** 3
    share = (knots[-1] - knots[:-2]) / (knots[-1] - knots[-2])
    return (cubes[:, :-2] - cubes[:, -2:-1] * share + cubes[:, -1:] * (share - 1)) / (knots[-1] - knots[0]) ** 2
