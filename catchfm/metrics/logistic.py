"""Logistic regression on a few features, for many weightings of the rows at once."""

import numpy as np
from scipy.special import expit

_ITERATIONS = 60
_TOLERANCE = 1e-7


def fit_logistic(
    features: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    *,
    offset: np.ndarray | float = 0.0,
    ridge: float = 0.0,
) -> np.ndarray:
    """The intercept and then the coefficients, by Newton's method, for each row of `weights` (fits x rows).

    `ridge` penalises the coefficients alone. A fit that has no finite solution is NaN.
    """
    design = np.column_stack([np.ones(len(labels)), features])
    penalty = np.diag([0.0] + [ridge] * (design.shape[1] - 1))
    cases, controls = weights @ labels, weights @ ~labels
    active = (cases > 0) & (controls > 0)
    solution = np.full((len(weights), design.shape[1]), np.nan)
    solution[active] = 0.0
    solution[active, 0] = np.log(cases[active] / controls[active]) - np.median(offset)
    for iteration in range(_ITERATIONS):
        if not active.any():
            break
        current = solution[active]
        weight = weights[active]
        risk = expit(current @ design.T + offset)
        gradient = (weight * (labels - risk)) @ design - current @ penalty
        hessian = (design.T * (weight * risk * (1 - risk))[:, None]) @ design + penalty
        step = np.linalg.solve(hessian + 1e-12 * np.eye(len(penalty)), gradient[..., None])[..., 0]
        # A full step overshoots when cases are rare, so it may move no row's log-odds further than this.
        reach = np.abs(step @ design.T).max(axis=1, keepdims=True)
        solution[active] = current + step / np.maximum(1.0, reach / (3.0 + iteration))
        active[active] = reach[:, 0] > _TOLERANCE
    solution[active] = np.nan
    return solution
