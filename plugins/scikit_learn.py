"""LUMIC's six classical baselines, from scikit-learn.

Input: the `counts` view as log(1 + count), with age as steps of five years. A value is three columns: whether there is
one, and how far it lies above and below the median. Each estimator has one setting that decides how closely it fits,
which is chosen by average precision on the tuning samples unless `parameters` gives it.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.special import logit
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.naive_bayes import BernoulliNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.validation import has_fit_parameter

from catchfm.data.samples import Samples
from catchfm.data.views.counts import VALUE_OFFSET
from catchfm.errors import UserError, require_one_of, unknown
from catchfm.training.counting import CountPlugin
from catchfm.training.private_apis import SKLEARN_TREE

# The class, its fixed settings, and the setting to choose with its candidates.
_ESTIMATORS: dict[str, tuple[Any, dict[str, Any], str, list[float]]] = {
    "naive_bayes": (BernoulliNB, {}, "alpha", [0.1, 1, 10]),
    "logistic_regression": (LogisticRegression, {"solver": "newton-cg"}, "C", [0.003, 0.01, 0.03, 0.1, 1]),
    "linear_svm": (LinearSVC, {"dual": False}, "C", [0.0003, 0.001, 0.003, 0.01, 0.1]),
    "decision_tree": (DecisionTreeClassifier, {"criterion": "entropy"}, "min_samples_leaf", [20, 60, 200]),
    "random_forest": (
        RandomForestClassifier,
        {"n_estimators": 300, "criterion": "entropy"},
        "min_samples_leaf",
        [5, 20],
    ),
    "knn": (KNeighborsClassifier, {"metric": "cosine"}, "n_neighbors", [15, 100, 300]),
}
# Beyond the estimators and arrays that skops itself trusts.
_TRUSTED = [SKLEARN_TREE]
_FILE = "estimator.skops"
_AGES = np.arange(20, 95, 5)


class ScikitLearn(CountPlugin):
    @dataclass
    class Config(CountPlugin.Config):
        estimator: str = "logistic_regression"
        parameters: dict[str, Any] = field(default_factory=dict)  # the estimator's own

        def __post_init__(self) -> None:
            super().__post_init__()
            require_one_of(self, estimator=_ESTIMATORS)
            known = _ESTIMATORS[self.estimator][0]().get_params()
            for name in self.parameters:
                if name not in known:
                    raise unknown(f"parameter of {self.estimator}", name, known)

    scoring_batch_size = 1024

    @property
    def stores_training_data(self) -> bool:
        return self.config.estimator == "knn"

    def fit(self, train: Samples, tuning: Samples, seed: int) -> None:
        kind, fixed, setting, candidates = _ESTIMATORS[self.config.estimator]
        ours = {"random_state": seed} if "random_state" in kind().get_params() else {}
        if kind is RandomForestClassifier:
            ours["n_jobs"] = torch.get_num_threads()
        given = ours | fixed | self.config.parameters
        if kind is KNeighborsClassifier:
            candidates = [min(count, len(train)) for count in candidates]
        inputs = self._scaled(self.counts(train))
        tuning_inputs = self._scaled(self.counts(tuning))
        weights = {"sample_weight": self.weights(train)} if has_fit_parameter(kind, "sample_weight") else {}

        def precision(estimator: Any) -> float:
            scores = _log_odds(estimator, tuning_inputs)
            return average_precision_score(tuning.labels, scores, sample_weight=self.weights(tuning))

        options = [given] if setting in given else [given | {setting: value} for value in candidates]
        try:
            fitted = (kind(**option).fit(inputs, train.labels, **weights) for option in options)
            self.estimator = max(fitted, key=precision)
        except ValueError as error:
            raise UserError(f"scikit-learn refuses model.parameters: {str(error).splitlines()[0]}") from None
        if kind is RandomForestClassifier:
            self.estimator.n_jobs = None  # threads would add up the trees in any order, and scores would not repeat

    def log_odds(self, inputs: Any) -> np.ndarray:
        return _log_odds(self.estimator, self._scaled(inputs))

    def save(self, folder: Path) -> None:
        from skops.io import dump  # which imports every scikit-learn estimator

        dump(self.estimator, folder / _FILE)

    def load(self, folder: Path) -> None:
        from skops.io import get_untrusted_types, load

        if others := sorted(set(get_untrusted_types(file=folder / _FILE)) - set(_TRUSTED)):
            raise UserError(f"{folder / _FILE} holds {others[0]}, which is not trusted. Train the model again.")
        self.estimator = load(folder / _FILE, trusted=_TRUSTED)

    def _scaled(self, inputs: sparse.csr_matrix) -> sparse.csr_matrix:
        age, sex = inputs[:, :2].toarray().T
        facts = sparse.csr_matrix(np.c_[age[:, None] >= _AGES, age < 0, sex == 1, sex == 2], dtype=np.float32)
        first_value = inputs.shape[1] - len(self.view().value_columns)
        counts = inputs[:, 2:first_value].maximum(0).log1p()
        is_measured = inputs[:, first_value:].sign()
        scores = inputs[:, first_value:] - VALUE_OFFSET * is_measured
        return sparse.hstack([facts, counts, is_measured, scores.maximum(0), (-scores).maximum(0)], "csr")


def _log_odds(estimator: Any, inputs: sparse.csr_matrix) -> np.ndarray:
    """A margin stands for log-odds as well as any other score does: calibration sets its scale."""
    if hasattr(estimator, "decision_function"):
        return estimator.decision_function(inputs).astype(np.float64)
    if hasattr(estimator, "predict_joint_log_proba"):
        return np.diff(estimator.predict_joint_log_proba(inputs))[:, 0]
    return logit(0.001 + 0.998 * estimator.predict_proba(inputs)[:, 1])
