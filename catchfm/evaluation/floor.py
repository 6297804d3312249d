"""The floor that every report shows: what age, sex and the number of visits achieve alone."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catchfm.errors import UserError
from catchfm.metrics.logistic import fit_logistic

# Fixed knots, so that a saved model holds nobody's own age or visit count.
_AGE_KNOTS = np.array([30.0, 45.0, 60.0, 75.0, 90.0])
_VISIT_KNOTS = np.array([1.0, 4.0, 15.0, 50.0, 150.0])


@dataclass(frozen=True)
class Floor:
    """A ridge logistic regression on splines of age and log visits, sex, and their interactions."""

    intercept: float
    coefficients: list[float]

    @classmethod
    def fit(cls, age: np.ndarray, sex: np.ndarray, visits: np.ndarray, labels: np.ndarray) -> "Floor":
        """`age` is NaN when unknown, and `sex` is 0 (unknown), 1 (female) or 2 (male)."""
        labels = np.asarray(labels, bool)
        require_both_classes(labels, "training")
        # Rows that agree to a quarter of a year are fitted as one, which bounds time and memory.
        age = np.round(np.asarray(age, np.float64) * 4) / 4
        parts = [np.unique(part, return_inverse=True) for part in (age, sex, visits, labels)]
        keys = np.ravel_multi_index([index for _, index in parts], [len(values) for values, _ in parts])
        _, first, counts = np.unique(keys, return_index=True, return_counts=True)
        terms = _terms(age[first], sex[first], visits[first])
        intercept, *coefficients = fit_logistic(terms, labels[first], counts[None], ridge=1.0)[0].tolist()
        return cls(intercept, coefficients)

    def log_odds(self, age: np.ndarray, sex: np.ndarray, visits: np.ndarray) -> np.ndarray:
        return self.intercept + weighted_sum(_terms(age, sex, visits), self.coefficients)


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


def _terms(age: np.ndarray, sex: np.ndarray, visits: np.ndarray) -> np.ndarray:
    person = age_and_sex_terms(age, sex)
    decades, male = person[:, 0], person[:, 1]
    contact, knots = (np.log1p(np.asarray(count, np.float64)) - 2.5 for count in (visits, _VISIT_KNOTS))
    interactions = 0.1 * np.column_stack([decades * male, decades * contact, male * contact])
    return np.column_stack([person, contact, 0.5 * _curvature(contact, knots), interactions])


def _curvature(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The non-linear terms of a restricted cubic spline, which is straight beyond its outer knots."""
    cubes = np.maximum(values[:, None] - knots, 0) ** 3
    share = (knots[-1] - knots[:-2]) / (knots[-1] - knots[-2])
    return (cubes[:, :-2] - cubes[:, -2:-1] * share + cubes[:, -1:] * (share - 1)) / (knots[-1] - knots[0]) ** 2
