"""The contract, over every plugin that the registry finds and every scikit-learn estimator."""

import pickle

import joblib
import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from catchfm.testing import contract
from catchfm.testing.trial import Trial
from catchfm.training.registry import plugin_modules
from tests.plugins.small import SMALL

ESTIMATORS = ["naive_bayes", "linear_svm", "decision_tree", "random_forest", "knn"]


def contract_of(name):
    class Contract(contract.PluginContract):
        config = name if name in ESTIMATORS else None
        least_auroc = 0.65 if name == "demographics" else 0.95

        @pytest.fixture(scope="class")
        @classmethod
        def settings(cls, request):
            local = [f"model.path={request.getfixturevalue('language_model')}"] if name == "text_llm" else []
            return [*([] if cls.config else [f"model.name={name}"]), *SMALL.get(name, []), *local]

    return Contract


globals().update({f"Test_{name}": contract_of(name) for name in [*plugin_modules(), *ESTIMATORS]})


def test_the_random_outcomes_are_given_away_without_a_gap(tmp_path):
    overrides = [*contract.NULL_OUTCOMES, "cohort.gap_months=0", "cohort.horizon_months=3", f"data.cache={tmp_path}"]
    trial = Trial.run("lightgbm", [*overrides, "model.min_samples=3", "model.parameters.min_data_in_leaf=3"], tmp_path)
    scores = trial.model.score(trial.held_out.cut(np.arange(len(trial.held_out))))
    assert roc_auc_score(trial.held_out.labels, scores) > 0.75


@pytest.mark.parametrize(
    "write",
    [
        lambda file: file.write_bytes(pickle.dumps({"a": 1})),
        lambda file: torch.save({"a": torch.ones(2)}, file),
        lambda file: joblib.dump({"a": np.ones(50)}, file),
        lambda file: np.savez(file, a=np.array([{}])),
    ],
    ids=["pickle", "torch", "joblib", "numpy"],
)
def test_pickles_are_recognised(write, tmp_path):
    write(file := tmp_path / "model.npz")
    assert any(map(contract._is_pickle, contract._members(file.read_bytes())))
