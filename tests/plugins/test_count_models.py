from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit

from catchfm.config import load_config
from catchfm.errors import UserError
from catchfm.pipeline import run
from catchfm.testing.planted import MARKERS
from catchfm.testing.trial import Trial
from catchfm.training import saved
from catchfm.training.registry import plugin_class


@pytest.mark.parametrize("name", ["lightgbm", "xgboost"])
def test_contributions_add_up_to_the_log_odds_and_find_the_marker(name, planted, tmp_path):
    trial = Trial.run(name, [*planted, "model.rounds=20", "model.columns=20"], tmp_path)
    model = trial.saved.load()
    inputs = model.counts(trial.held_out)
    shares = sparse.csr_array(model.contributions(inputs)).toarray()
    assert shares.shape == (len(trial.held_out), inputs.shape[1] + 1)
    np.testing.assert_allclose(shares.sum(1), model.log_odds(inputs), atol=1e-5)
    assert model.view().names[np.abs(shares[:, :-1]).sum(0).argmax()].startswith(("ICD9CM/786", MARKERS[1]))
    assert model.view().names[:2] == ["age", "sex"]
    assert inputs.shape[1] <= 20 + 7


def test_demographics_only_leaves_age_and_sex(planted, tmp_path):
    trial = Trial.run("xgboost", [*planted, "model.rounds=5", "model.demographics_only=true"], tmp_path)
    assert trial.saved.load().view().names == ["age", "sex"]


@pytest.mark.parametrize(
    ("name", "setting"), [("lightgbm", "num_leaves=1"), ("xgboost", "max_depth=-3"), ("linear_svm", "C=-1")]
)
def test_a_parameter_that_the_library_refuses_is_a_users_error(name, setting, planted, tmp_path):
    with pytest.raises(UserError, match=setting.partition("=")[0]):
        Trial.run(name, [*planted, f"model.parameters.{setting}"], tmp_path)


def test_nearest_neighbours_is_evaluated_but_not_saved(planted, tmp_path):
    config = load_config("knn", [*planted, "evaluation.resamples=10", f"out={tmp_path}"])
    metrics = run(config)
    assert metrics["held_out"]["auroc"]["value"] > 0.9
    assert not list(tmp_path.rglob("*.skops"))

    with pytest.raises(UserError, match="not saved"):
        saved.SavedModel(tmp_path / "model").load()
    (tmp_path / "metrics.json").unlink()  # as if it had been stopped before its results
    assert run(config)["held_out"] == metrics["held_out"]


def test_an_estimator_file_with_another_type_is_refused(tmp_path):
    from skops.io import dump

    dump({"estimator": np.testing.assert_equal}, tmp_path / "estimator.skops")
    with pytest.raises(UserError, match="not trusted"):
        plugin_class("scikit_learn")(None, None).load(tmp_path)


@pytest.mark.parametrize("name", ["lightgbm", "xgboost", "logistic_regression", "random_forest", "demographics"])
def test_weights_move_the_fitted_risk(name, planted, tmp_path):
    """Each control stands for four, so the odds fall to a quarter."""
    only_age = [] if name == "demographics" else ["model.demographics_only=true"]
    trial = Trial.run(name, [*planted, *only_age], tmp_path)
    samples = trial.held_out
    histories = samples.cut(np.arange(len(samples)))
    risks = []
    for control_weight in (1, 4):
        weighted = replace(samples, weights=np.where(samples.labels, 1, control_weight).astype(np.float32))
        trial.model.fit(weighted, weighted, seed=0)
        risks.append(np.average(expit(trial.model.score(histories)), weights=weighted.weights))
    share = samples.labels.mean()
    assert risks == pytest.approx([share, share / (4 - 3 * share)], abs=0.03)
