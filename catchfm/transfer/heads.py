"""EHRSHOT's classifiers (Wornow et al., 2023): fitted on the training shots, and tuned on the others."""

import warnings
from typing import Any

from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import ParameterGrid
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler

_TREES = ParameterGrid({"max_depth": [3, 6, -1], "learning_rate": [0.02, 0.1, 0.5], "num_leaves": [10, 25, 100]})
HEADS: dict[str, tuple[Any, list[dict[str, Any]]]] = {
    "logistic": (
        Pipeline([("scale", MaxAbsScaler()), ("fit", LogisticRegression(max_iter=1000))]),
        [{"fit__C": value} for value in (1e-8, 1e-6, 1e-4, 1e-2, 1e-1, 1, 1e2, 1e4)],
    ),
    "gbm": (
        # With n_jobs=0 it obeys OMP_NUM_THREADS.
        LGBMClassifier(
            min_child_samples=1, random_state=0, n_jobs=0, deterministic=True, force_col_wise=True, verbose=-1
        ),
        # A depth of 3 allows 8 leaves, so the other limits would repeat the same fit.
        [settings for settings in _TREES if settings["max_depth"] != 3 or settings["num_leaves"] == 10],
    ),
    "forest": (
        RandomForestClassifier(random_state=0),
        list(ParameterGrid({"n_estimators": [10, 20, 50, 100, 300], "max_depth": [3, 5, 10, 20, 50]})),
    ),
}


def tuned_risk(head: str, train: tuple[Any, Any], tuning: tuple[Any, Any], test: Any) -> Any:
    """The test rows' probabilities, from pairs of features and labels. Of settings that tie, the first wins."""
    model, grid = HEADS[head]
    tuning_features, tuning_labels = tuning
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        fits = (clone(model).set_params(**settings).fit(*train) for settings in grid)
        best = max(fits, key=lambda fit: roc_auc_score(tuning_labels, fit.predict_proba(tuning_features)[:, 1]))
        return best.predict_proba(test)[:, 1]
