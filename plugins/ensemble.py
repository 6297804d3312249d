"""A weighted sum of other models' log-odds: stacking (Wolpert, 1992), with weights that are never below 0.

Input: each member's own view. The weights are fitted on tuning. They start equal, and move as far as its cases justify.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from catchfm.data.samples import Samples
from catchfm.errors import UserError
from catchfm.training.combination import Combination


class Ensemble(Combination):
    @dataclass
    class Config(Combination.Config):
        members: list[str] = field(default_factory=lambda: ["hazard", "lightgbm"])
        spread: float = 0.15  # how far a weight is expected to lie from an equal share, before tuning is seen

        def __post_init__(self) -> None:
            super().__post_init__()
            if not self.spread > 0:
                raise UserError(f"model.spread must be above 0, not {self.spread}.")

    def fit(self, train: Samples, tuning: Samples, seed: int) -> None:
        scores = np.concatenate([self.member_scores(histories) for histories in tuning.batches()])
        *weights, bias = stacking_weights(scores, tuning.labels, tuning.weights, self.config.spread).tolist()
        self.features |= {"weights": weights, "bias": bias}


def stacking_weights(scores: np.ndarray, labels: np.ndarray, row_weights: np.ndarray, spread: float) -> np.ndarray:
    """The likeliest weights of the (samples, members) log-odds under a normal prior, and then the bias."""
    members = scores.shape[1]
    design = np.c_[scores, np.ones(len(scores))]
    equal = np.r_[np.full(members, 1 / members), 0]
    precision = np.r_[np.full(members, spread**-2), 0]

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds = design @ weights
        loss = row_weights @ (np.logaddexp(0, log_odds) - labels * log_odds) + precision @ (weights - equal) ** 2 / 2
        return loss, (row_weights * (expit(log_odds) - labels)) @ design + precision * (weights - equal)

    return minimize(loss_and_gradient, equal, jac=True, bounds=[*[(0, None)] * members, (None, None)]).x
