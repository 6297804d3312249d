import numpy as np
import pytest
from scipy.stats import binomtest

from catchfm.evaluation.calibration import labels_of
from catchfm.evaluation.intervals import bootstrap, number_patients
from catchfm.metrics.tally import MetricTally
from tests.evaluation.synthetic import scored_rows


def tally(rows, threshold=0.2):
    patients = number_patients(rows["subject_id"].to_numpy())
    return MetricTally(rows["true_risk"].to_numpy(), labels_of(rows), threshold, patients)


def estimates(tally, resamples=400):
    return bootstrap({0: tally}, resamples, seed=0)[0].estimates()


def test_intervals_cover_the_truth_at_about_their_stated_rate():
    truth = tally(scored_rows(200_000, 0, base=-4)).values() | {"calibration_slope": 1, "calibration_intercept": 0}
    names = ["auroc", "auprc", "sensitivity", "specificity", "ppv", "npv", "brier", "calibration_slope"]
    trials = [estimates(tally(scored_rows(800, seed, base=-4)), 200) for seed in range(1, 151)]
    coverage = [np.mean([t[name]["low"] <= truth[name] <= t[name]["high"] for t in trials]) for name in names]
    assert min(coverage) > 0.89
    assert np.mean(coverage) == pytest.approx(0.95, abs=0.02)


def test_copies_of_a_patients_row_add_no_certainty():
    rows = scored_rows(2000, 0, years=1, base=-3)
    once, copied = estimates(tally(rows)), estimates(tally(rows.take(np.arange(10_000) % 2000)))
    assert copied["auroc"] == pytest.approx(once["auroc"])


def test_a_few_cases_give_wide_intervals_even_when_every_resample_agrees():
    risk, labels = np.linspace(0.01, 0.5, 1000), np.arange(1000) == 900
    result = estimates(MetricTally(risk, labels, 0.49))
    assert result["sensitivity"]["high"] == pytest.approx(binomtest(0, 1).proportion_ci(method="wilson").high)
    assert result["auroc"]["low"] < 0.5 < result["auroc"]["value"]
    assert result["relative_risk"]["high"] > 1
    assert result["number_needed_to_screen"] == {"value": None, "low": None, "high": None}


def test_differences_are_paired():
    rows = scored_rows(2000, 0, years=1, base=-3)
    risk, labels = rows["true_risk"].to_numpy(), labels_of(rows)
    blurred = risk * np.exp(-np.random.default_rng(0).random(2000))
    results = bootstrap({"a": MetricTally(risk, labels, 0.2), "b": MetricTally(blurred, labels, 0.2)}, 300, seed=0)
    alone, difference = results["a"].estimates()["auroc"], results["a"].minus(results["b"])["auroc"]
    assert 0 < difference["high"] - difference["low"] < (alone["high"] - alone["low"]) / 3


def test_one_case_found_against_none_is_no_clear_gain():
    risk, labels = np.linspace(0.01, 0.5, 1000), np.arange(1000) % 20 == 19
    results = bootstrap(
        {"a": MetricTally(risk, labels, 0.4999), "b": MetricTally(risk[::-1], labels, 0.495)}, 100, seed=0
    )
    difference = results["a"].minus(results["b"])
    assert difference["sensitivity"] == {"value": pytest.approx(1 / 50), "low": None, "high": None}
    assert difference["auroc"]["low"] < 0 < difference["auroc"]["high"]


def test_no_resamples_gives_values_without_bounds():
    auroc = estimates(tally(scored_rows(500, 0)), resamples=0)["auroc"]
    assert auroc["value"] > 0.5
    assert auroc["low"] is auroc["high"] is None


def test_resamples_in_float32_agree_with_float64():
    rows = scored_rows(20_000, 0)
    whole, weights = tally(rows), np.random.default_rng(0).poisson(1, (20_000, 3))
    single, double = (whole.weighted(weights.astype(kind)) for kind in (np.float32, np.float64))
    for name, values in double.items():
        assert single[name] == pytest.approx(values, rel=1e-6 if name in ("brier", "observed_to_expected") else 0)
