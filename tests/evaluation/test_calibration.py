import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from catchfm.errors import UserError
from catchfm.evaluation.baseline import DemographicBaseline
from catchfm.evaluation.calibration import Calibration, labels_of
from catchfm.evaluation.evidence import floor_risks
from catchfm.metrics.tally import MetricTally
from tests.evaluation.synthetic import scored_rows, with_column

pytestmark = pytest.mark.filterwarnings("error")
TUNING, HELD_OUT = scored_rows(10_000, 1), scored_rows(10_000, 2)
LOG_ODDS, LABELS = TUNING["log_odds"].to_numpy(), labels_of(TUNING)


def test_platt_scaling_equals_scikit_learn_on_any_scale():
    expected = LogisticRegression(C=np.inf, tol=1e-10).fit(LOG_ODDS[:, None], LABELS).predict_proba(LOG_ODDS[:, None])
    for scale, offset in [(1, 0), (1e-4, -30), (500, 1e4)]:
        rows = with_column(TUNING, "log_odds", scale * LOG_ODDS + offset)
        assert Calibration.fit(rows, False, 0.99).risk(rows) == pytest.approx(expected[:, 1], rel=2e-3)


def test_a_model_trained_on_matched_cases_is_calibrated_on_the_population():
    cell = (TUNING["age"].to_numpy() // 3).astype(int) * 2 + (TUNING["sex"].to_numpy() == "M")
    chance = 4 * np.bincount(cell, LABELS)[cell] / np.bincount(cell)[cell]
    matched = LABELS | (np.random.default_rng(0).random(len(cell)) < chance)

    def inputs(rows):
        return np.column_stack([rows["log_odds"], rows["age"], rows["sex"].to_numpy() == "M"])

    model = LogisticRegression().fit(inputs(TUNING)[matched], LABELS[matched])
    tuning, held_out = (
        with_column(rows, "log_odds", model.decision_function(inputs(rows)))
        for rows in (scored_rows(10_000, 3), HELD_OUT)
    )
    risk = Calibration.fit(tuning, True, 0.99).risk(held_out)
    values, true_risk = MetricTally(risk, labels_of(held_out), 0.5).values(), held_out["true_risk"].to_numpy()
    assert 0.8 < values["calibration_slope"] < 1.25
    assert values["observed_to_expected"] == pytest.approx(1, abs=0.2)
    decade = (held_out["age"].to_numpy() // 10).astype(int).clip(max=8) - 2
    assert (np.diff(np.bincount(decade, risk) / np.bincount(decade)) > 0).all()
    assert np.corrcoef(logit(risk), logit(true_risk))[0, 1] > 0.98


@pytest.mark.parametrize(
    ("log_odds", "weak"),
    [
        (-LOG_ODDS, True),
        (LOG_ODDS + 40.0 * LABELS, False),
        (np.where(np.arange(len(LABELS)) < 5, 40 * LOG_ODDS, LOG_ODDS), False),
    ],
    ids=["reversed", "separated", "outliers"],
)
def test_the_ranking_never_flips_or_collapses(log_odds, weak):
    rows = with_column(TUNING, "log_odds", log_odds)
    calibration = Calibration.fit(rows, False, 0.99)
    risk = calibration.risk(rows)
    assert calibration.weak == weak
    assert (np.diff(risk[np.argsort(log_odds)]) >= 0).all()
    assert roc_auc_score(LABELS, risk) == pytest.approx(roc_auc_score(LABELS, log_odds), abs=1e-5)
    assert len(np.unique(risk[np.argsort(log_odds)[-20:]])) >= 18  # float32 may tie close neighbours
    assert 0 < risk.min() < risk.max() < 1


def test_a_constant_score_gives_the_prevalence_and_flags_nobody():
    rows = with_column(TUNING, "log_odds", np.full(len(TUNING), 0.1))
    calibration = Calibration.fit(rows, False, 0.99)
    assert calibration.risk(rows) == pytest.approx(LABELS.mean())
    assert calibration.weak
    assert not (calibration.risk(rows) >= calibration.threshold).any()


@pytest.mark.parametrize("case_control", [False, True])
def test_one_case_with_unknown_age_and_sex_is_enough_and_the_state_is_json(case_control):
    rows = with_column(TUNING[:200], "boolean_value", np.arange(200) == 0)
    rows = with_column(with_column(rows, "age", [None] * 200), "sex", [None] * 200)
    calibration = Calibration.fit(rows, case_control, 0.9)
    assert Calibration(**json.loads(json.dumps(asdict(calibration), allow_nan=False))) == calibration
    assert calibration.risk(rows).sum() == pytest.approx(1, abs=1e-3)
    assert np.isfinite(calibration.risk(HELD_OUT)).all()
    assert len(calibration.risk(rows[:0])) == 0


def test_bad_tuning_rows_are_refused():
    with pytest.raises(UserError, match="0 cases in 30,000 rows"):
        Calibration.fit(with_column(TUNING, "boolean_value", LABELS & False), False, 0.99)
    with pytest.raises(UserError, match="not a finite number"):
        Calibration.fit(with_column(TUNING, "log_odds", np.where(LABELS, np.nan, 0)), False, 0.99)


def test_the_floor_learns_a_risk_that_peaks_with_age():
    random = np.random.default_rng(0)
    age, sex, visits = random.uniform(18, 100, 60_000), random.integers(0, 3, 60_000), random.geometric(0.03, 60_000)
    truth = -3 - ((age - 70) / 25) ** 2 + 0.4 * (sex == 2) + 0.3 * np.log(visits)
    truth[:3000], age[:3000] = -2, np.nan
    labels = random.random(60_000) < expit(truth)
    inputs = age, sex, visits, np.where(visits > 1, random.geometric(0.01, 60_000), np.nan)
    floor = DemographicBaseline(**json.loads(json.dumps(asdict(DemographicBaseline.fit(*inputs, labels)))))
    assert roc_auc_score(labels, floor.log_odds(*inputs)) > roc_auc_score(labels, truth) - 0.005


def test_the_floor_knows_that_those_who_have_left_are_not_diagnosed():
    random = np.random.default_rng(0)
    left = random.random(len(TUNING)) < 0.4
    days = np.where(left, random.integers(0, 730, len(left)), random.geometric(0.02, len(left)))
    labels = ~left & (random.random(len(left)) < 0.05)
    rows = with_column(with_column(TUNING, "days_since_visit", days), "boolean_value", labels)
    assert roc_auc_score(labels, floor_risks(rows, rows, rows, 0.99).risk) > roc_auc_score(labels, -days) - 0.01 > 0.6


def test_a_floor_that_version_0_1_0_saved_keeps_its_scores():
    saved = DemographicBaseline(-3.0, np.linspace(-0.5, 0.9, 14).tolist())
    log_odds = saved.log_odds(np.array([41.0, 77.5, np.nan]), np.array([1, 2, 0]), [3, 60, 0], [5, 700, np.nan])
    assert log_odds == pytest.approx([-1.544478061, -3.264320178, -3.565024038], abs=1e-8)


def capped(rows, share):
    """As by trees whose top leaf holds this share of the rows."""
    return with_column(rows, "log_odds", np.minimum(rows["log_odds"], np.quantile(LOG_ODDS, 1 - share)))


@pytest.mark.parametrize("share", [0.02, 0.1, 0.6])
def test_a_tie_at_the_top_gives_a_list_of_the_intended_size(share):
    tuning, held_out = capped(TUNING, share), capped(HELD_OUT, share)
    calibration = Calibration(**json.loads(json.dumps(asdict(Calibration.fit(tuning, False, 0.99)))))
    risk = calibration.risk(held_out)
    assert 0.008 < (calibration.risk(tuning) >= calibration.threshold)[~LABELS].mean() <= 0.01
    assert 0.007 < (risk >= calibration.threshold)[~labels_of(held_out)].mean() < 0.013
    assert risk == pytest.approx(replace(calibration, tie_share=None).risk(held_out), rel=2e-7)
    assert (risk == risk.astype(np.float32)).all()
    others = np.random.default_rng(0).permutation(len(risk))[:5000]
    assert (calibration.risk(held_out.take(others)) == risk[others]).all()


def test_a_tie_that_the_list_does_not_end_in_is_left_alone():
    assert Calibration.fit(capped(TUNING, 0.005), False, 0.99).tie_share is None
