"""The base of boosted trees that start from a smooth curve of age and sex."""

import numpy as np
from scipy import sparse

from catchfm.data.samples import Samples
from catchfm.metrics.logistic import fit_logistic
from catchfm.training.counting import CountPlugin


class BoostingPlugin(CountPlugin):
    """Trees need many cases to draw that curve in steps, and a logistic regression needs few."""

    def fit_start(self, train: Samples, inputs: sparse.csr_matrix) -> None:
        if self.config.start_from_age:
            weights = train.weights.astype(np.float64) / train.weights.mean()
            (coefficients,) = fit_logistic(_terms(inputs), train.labels, weights[None], ridge=1.0)
            self.features["start"] = coefficients.tolist()

    def start(self, inputs: sparse.csr_matrix) -> np.ndarray | None:
        """The log-odds that the trees add to, or None if they start from their library's own constant."""
        if "start" not in self.features:
            return None
        intercept, *coefficients = self.features["start"]
        return intercept + (_terms(inputs) * coefficients).sum(1)  # a matrix product might not keep equal people tied


def _terms(inputs: sparse.csr_matrix) -> np.ndarray:
    """Decades from 60, their square, each sex, and whether age is unknown."""
    age, sex = inputs[:, :2].toarray().astype(np.float64).T
    decades = np.where(age < 0, 0, np.minimum(age, 95) / 10 - 6)
    return np.c_[decades, decades**2 / 8, sex == 1, sex == 2, age < 0]
