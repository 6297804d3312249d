"""A weighted sum of other models' log-odds: stacking (Wolpert, 1992), with weights that are never below 0.

Input: each member's own view. The weights start from `shares`, and move as far as the cases of tuning justify.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from catchfm.data.samples import Samples
from catchfm.errors import UserError, unknown
from catchfm.training.combination import Combination


class Ensemble(Combination):
    @dataclass
    class Config(Combination.Config):
        members: list[str] = field(default_factory=lambda: ["hazard", "lightgbm"])
        shares: dict[str, float] = field(default_factory=lambda: {"hazard": 2.0})  # any other member has 1
        spread: float = 0.15  # how far a weight is expected to lie from its share, before tuning is seen

        def __post_init__(self) -> None:
            super().__post_init__()
            if not self.spread > 0:
                raise UserError(f"model.spread must be above 0, not {self.spread}.")
            if not all(0 < share < np.inf for share in self.shares.values()):
                raise UserError("Each of model.shares must be above 0.")
            for name in self.shares.keys() - {"hazard", *self.by_name()}:
                raise unknown("member", name, self.by_name())

    def fit(self, train: Samples, tuning: Samples, seed: int) -> None:
        scores = np.concatenate([self.member_scores(histories) for histories in tuning.batches()])
        shares = np.array([self.config.shares.get(name, 1) for name in self.config.by_name()])
        *weights, bias = stacking_weights(scores, tuning.labels, tuning.weights, shares, self.config.spread).tolist()
        self.features |= {"weights": weights, "bias": bias}


def stacking_weights(
    scores: np.ndarray, labels: np.ndarray, row_weights: np.ndarray, shares: np.ndarray, spread: float
) -> np.ndarray:
    """The likeliest weights of the (samples, members) log-odds under a normal prior, and then the bias."""
    members = scores.shape[1]
    design = np.c_[scores, np.ones(len(scores))]
    prior = np.r_[shares / shares.sum(), 0]
    precision = np.r_[np.full(members, spread**-2), 0]

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds = design @ weights
        loss = row_weights @ (np.logaddexp(0, log_odds) - labels * log_odds) + precision @ (weights - prior) ** 2 / 2
        return loss, (row_weights * (expit(log_odds) - labels)) @ design + precision * (weights - prior)

    return minimize(loss_and_gradient, prior, jac=True, bounds=[*[(0, None)] * members, (None, None)]).x
