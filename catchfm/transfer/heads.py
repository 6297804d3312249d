"""EHRSHOT's classifiers (Wornow et al., 2023): fitted on the training shots, and tuned on the others."""

import re
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import lightgbm
import numpy as np
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import ParameterGrid
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler

Risk = Callable[[Any], np.ndarray]  # a fitted classifier, from features to probabilities

GRIDS: dict[str, list[dict[str, Any]]] = {
    "logistic": [{"fit__C": value} for value in (1e-8, 1e-6, 1e-4, 1e-2, 1e-1, 1, 1e2, 1e4)],
    "gbm": list(
        ParameterGrid({"max_depth": [3, 6, -1], "learning_rate": [0.02, 0.1, 0.5], "num_leaves": [10, 25, 100]})
    ),
    "forest": list(ParameterGrid({"n_estimators": [10, 20, 50, 100, 300], "max_depth": [3, 5, 10, 20, 50]})),
}
_ESTIMATORS = {
    "logistic": Pipeline([("scale", MaxAbsScaler()), ("fit", LogisticRegression(max_iter=1000))]),
    "forest": RandomForestClassifier(random_state=0),
}
_BOOSTING = {
    "objective": "binary",
    "min_child_samples": 1,
    "seed": 0,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}


def tuned_risk(head: str, train: tuple[Any, Any], tuning: tuple[Any, Any], test: Any) -> np.ndarray:
    """The test rows' probabilities, from pairs of features and labels. Of settings that tie, the first wins."""
    tuning_features, tuning_labels = tuning
    fits = _boosted(*train) if head == "gbm" else _estimated(head, *train)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        best = max(fits, key=lambda risk: roc_auc_score(tuning_labels, risk(tuning_features)))
    return best(test)


def _estimated(head: str, features: Any, labels: np.ndarray) -> Iterator[Risk]:
    for settings in GRIDS[head]:
        yield partial(_probability, clone(_ESTIMATORS[head]).set_params(**settings).fit(features, labels))


def _probability(estimator: Any, features: Any) -> np.ndarray:
    return estimator.predict_proba(features)[:, 1]


def _boosted(features: Any, labels: np.ndarray) -> Iterator[Any]:
    """The features are binned once. Where no tree reaches its limit on leaves, a higher one would repeat the fit."""
    rows = lightgbm.Dataset(features, labels, params=_BOOSTING)
    settled = set()
    for settings in GRIDS["gbm"]:
        family = settings["learning_rate"], settings["max_depth"]
        if family not in settled:
            booster = lightgbm.train(_BOOSTING | settings, rows)
            if _most_leaves(booster) < settings["num_leaves"]:
                settled.add(family)
            yield booster.predict


def _most_leaves(booster: lightgbm.Booster) -> int:
    return max(map(int, re.findall(r"^num_leaves=(\d+)", booster.model_to_string(), re.MULTILINE)))
