import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression
from torchmetrics.functional import classification as tm

from catchfm.metrics.formulas import at_prevalence, threshold_at
from catchfm.metrics.logistic import fit_logistic
from catchfm.metrics.screening import ScreeningMetrics
from catchfm.metrics.tally import MetricTally


def predictions(rows, seed, decimals=12):
    random = np.random.default_rng(seed)
    log_odds = 1.5 * random.normal(size=rows) - 3
    return expit(np.round(1.2 * log_odds + 0.3, decimals)), random.random(rows) < expit(log_odds)


@given(seed=st.integers(0, 1000), decimals=st.sampled_from([0, 1, 12]))
def test_metrics_equal_scikit_learn(seed, decimals):
    risk, labels = predictions(1500, seed, decimals)
    flagged = risk >= 0.2
    false_positive_rate, sensitivity, _ = sk.roc_curve(labels, risk, drop_intermediate=False)
    expected = {
        "auroc": sk.roc_auc_score(labels, risk),
        "auprc": sk.average_precision_score(labels, risk),
        "sensitivity": sk.recall_score(labels, flagged),
        "specificity": sk.recall_score(~labels, ~flagged),
        "ppv": sk.precision_score(labels, flagged),
        "npv": sk.precision_score(~labels, ~flagged),
        "sensitivity_at_specificity": sensitivity[false_positive_rate <= 0.05].max(),
        "brier": sk.brier_score_loss(labels, risk),
        "number_needed_to_screen": 1 / labels[flagged].mean(),
        "relative_risk": labels[flagged].mean() / labels.mean(),
        "net_benefit": np.mean(flagged * np.where(labels, 1, -0.25)),
        "observed_to_expected": labels.sum() / risk.sum(),
    }
    for suffix, flags in {"": flagged, "_at_half": risk >= 0.5}.items():
        macro = sk.precision_recall_fscore_support(labels, flags, average="macro")
        expected |= {f"macro_{name}{suffix}": macro[i] for i, name in enumerate(["precision", "recall", "f1"])}
        expected[f"accuracy{suffix}"] = sk.accuracy_score(labels, flags)
    values = MetricTally(risk, labels, 0.2, specificity=0.95).values()
    assert {name: values[name] for name in expected} == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("outlier", [0.5, 1e-14])
def test_calibration_line_equals_a_fit_to_every_row(outlier):
    risk, labels = predictions(5000, 0)
    risk[np.argmin(labels)] = outlier
    log_odds, values = logit(risk), MetricTally(risk, labels, 0.2).values()
    slope = LogisticRegression(C=np.inf, tol=1e-10).fit(log_odds[:, None], labels).coef_[0, 0]
    intercept = brentq(lambda shift: expit(log_odds + shift).sum() - labels.sum(), -5, 5)
    assert (values["calibration_slope"], values["calibration_intercept"]) == pytest.approx((slope, intercept), abs=3e-3)


def test_ridge_fit_equals_scikit_learn():
    random = np.random.default_rng(0)
    features, weights = random.normal(size=(3000, 3)), random.integers(0, 4, (2, 3000))
    labels = random.random(3000) < expit(features @ [3, -1, 0] - 7)
    for fitted, weight in zip(fit_logistic(features, labels, weights, ridge=2.0), weights, strict=True):
        reference = LogisticRegression(C=0.5, tol=1e-12, solver="newton-cholesky").fit(features, labels, weight)
        assert fitted == pytest.approx([*reference.intercept_, *reference.coef_[0]], abs=1e-6)


def test_weighting_patients_equals_repeating_their_rows():
    risk, labels = predictions(4000, 1, decimals=1)
    patients, weights = np.arange(4000) // 4, np.random.default_rng(2).poisson(1, (1000, 3))
    weighted = MetricTally(risk, labels, 0.2, patients, prevalence=0.01).weighted(weights.astype(float))
    for column in range(3):
        rows = np.repeat(np.arange(4000), weights[patients, column])
        repeated = MetricTally(risk[rows], labels[rows], 0.2, prevalence=0.01).values()
        for name, value in repeated.items():
            assert weighted[name][column] == pytest.approx(value, abs=2e-3 if "calibration" in name else 1e-10), name


def test_metric_equals_torchmetrics_across_batches():
    risk, labels = (torch.from_numpy(array) for array in predictions(2000, 3, decimals=1))
    metric = ScreeningMetrics(threshold=0.2)
    for batch in zip(risk.split(300), labels.split(300), strict=True):
        metric.update(*batch)
    target = labels.long()
    expected = {
        "auroc": tm.binary_auroc(risk, target),
        "auprc": tm.binary_average_precision(risk, target),
        "sensitivity": tm.binary_recall(risk, target, 0.2),
        "specificity": tm.binary_specificity(risk, target, 0.2),
        "ppv": tm.binary_precision(risk, target, 0.2),
        "npv": tm.binary_negative_predictive_value(risk, target, 0.2),
        "sensitivity_at_specificity": tm.binary_sensitivity_at_specificity(risk, target, 0.99)[0],
    }
    for name, value in expected.items():
        assert metric.compute()[name].item() == pytest.approx(value.item(), abs=1e-6), name


def test_metric_refuses_log_odds_and_nan():
    for bad in (2.0, float("nan")):
        with pytest.raises(ValueError, match="probabilities"):
            ScreeningMetrics().update(torch.tensor([0.5, bad]), torch.tensor([0, 1]))


@pytest.mark.filterwarnings("error", "ignore:The ``compute`` method")
@pytest.mark.parametrize("labels", [[], [0, 0], [1, 1]])
def test_one_class_or_no_rows_is_nan_not_zero(labels):
    metric = ScreeningMetrics()
    if labels:
        metric.update(torch.tensor([0.1, 0.9]), torch.tensor(labels))
    assert all(metric.compute()[name].isnan() for name in ("auroc", "auprc", "macro_f1", "calibration_slope"))


def test_constant_and_separated_risks_have_no_calibration_slope():
    labels = np.arange(1000) < 38
    constant = MetricTally(np.full(1000, 0.1), labels, 0.5).values()
    assert (constant["auroc"], constant["auprc"], constant["relative_risk_top"]) == pytest.approx((0.5, 0.038, 1))
    assert np.isnan([constant["calibration_slope"], constant["ppv"]]).all()
    assert np.isnan(MetricTally(np.where(labels, 0.9, 0.1), labels, 0.5).values()["calibration_slope"])


def test_relative_risk_in_the_top_thousandth():
    risk, labels = predictions(20_500, 4)
    expected = labels[np.argsort(-risk)[:20]].mean() / labels.mean()
    assert MetricTally(risk, labels, 0.5).values()["relative_risk_top"] == pytest.approx(expected)
    assert np.isnan(MetricTally(risk[:999], labels[:999], 0.5).values()["relative_risk_top"])


def test_figures_of_the_papers():
    # CATCH-FM, Table 17 and Appendix D.
    labels = np.arange(1201 + 30_382) < 1201
    risk = np.repeat([0.9, 0.1, 0.9, 0.1], [889, 312, 292, 30_090])
    values = MetricTally(risk, labels, 0.5).values()
    assert (round(values["ppv"], 3), round(values["relative_risk"], 1)) == (0.753, 19.8)
    assert at_prevalence(0.737, 0.992, labels.mean())["npv_at_prevalence"] == pytest.approx(0.9896, abs=5e-5)
    # LUMIC, Table 2: nobody is flagged.
    values = MetricTally(np.full(99_615, 0.1), np.arange(99_615) < 575, 0.5).values()
    assert [round(values[f"macro_{name}_at_half"], 4) for name in ("precision", "recall", "f1")] == [
        0.4971,
        0.5,
        0.4986,
    ]


@given(seed=st.integers(0, 1000), decimals=st.sampled_from([-2, 0, 12]), specificity=st.sampled_from([0.5, 0.9, 0.99]))
def test_threshold_is_the_most_sensitive_that_keeps_the_specificity(seed, decimals, specificity):
    risk, labels = predictions(400, seed, decimals)
    threshold = threshold_at(risk, labels, specificity)
    allowed = [cut for cut in (*risk, 2.0) if (risk[~labels] < cut).mean() >= specificity]
    assert np.array_equal(risk >= threshold, risk >= min(allowed))
    assert threshold == float(np.float32(threshold))
