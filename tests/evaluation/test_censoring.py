"""People who leave, against the same people fully followed, against lifelines and against plain loops."""

import csv
import json
from dataclasses import asdict, replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from lifelines import AalenJohansenFitter, KaplanMeierFitter
from sklearn import metrics as sk

from catchfm.errors import UserError
from catchfm.evaluation.calibration import Calibration, labels_of
from catchfm.evaluation.config import EvaluationConfig
from catchfm.evaluation.horizons import measure_horizons
from catchfm.evaluation.intervals import bootstrap, wilson
from catchfm.evaluation.scores import read_scores, write_scores
from catchfm.metrics.formulas import threshold_at
from catchfm.metrics.screening import ScreeningMetrics
from catchfm.metrics.tally import MetricTally
from catchfm.report.compare import compare
from catchfm.report.results import write_results
from tests.evaluation.synthetic import scored_rows, synthetic_evidence, with_column

HORIZON_DAYS = {12: 365, 24: 730, 60: 1826}
END = np.datetime64("2016-12-31")
BASE = Calibration.fit(scored_rows(300, 0), False, 0.99)


def lives(size, seed, *, rate=0.01, by_age=True):
    """Rows, and the day of each one's diagnosis had they stayed. A quarter leave each year, the young most of all.

    The score misses age, and says less of later years. The data ends 2 to 6 years after t.
    """
    random = np.random.default_rng(seed)
    age = random.uniform(40, 90, size)
    score = random.normal(size=size)
    decades = (age - 65) / 10
    early, late = (365.25 * random.exponential(1 / (rate * np.exp(b * score + 0.4 * decades))) for b in (1.2, 0.5))
    outcome = np.ceil(np.where(early < 500, early, 500 + late))
    death = np.ceil(365.25 * random.exponential(1 / (0.03 * np.exp(0.9 * decades))))
    outcome[outcome > death] = np.inf
    leaves = np.ceil(365.25 * random.exponential(1 / (0.27 * np.exp(-0.4 * decades * by_age))))
    t = (np.datetime64("2011") + random.integers(5, size=size)).astype("M8[D]") - 1
    end = np.minimum(leaves, (END - t).astype(int))
    columns = {
        "subject_id": np.arange(size),
        "prediction_time": t.astype("M8[us]"),
        "age": age,
        "sex": np.where(random.random(size) < 0.5, "M", "F"),
        "days_to_outcome": pa.array(np.minimum(outcome, end).astype(np.int32), mask=outcome > end),
        "days_to_death": pa.array(np.minimum(death, end).astype(np.int32), mask=death > end),
        "days_to_end": end.astype(np.int32),
        "log_odds": 2 * score - 3,
    }
    return pa.table(columns), outcome


def first_events(rows):
    """Days, and 1 for a diagnosis, 2 for death and 0 for leaving."""
    days = np.nan_to_num([rows[f"days_to_{name}"].to_numpy() for name in ("outcome", "death", "end")], nan=np.inf)
    return days.min(axis=0), (days.argmin(axis=0) + 1) % 3


@pytest.fixture(scope="module")
def calibration():
    return BASE.with_horizons(lives(60_000, 0)[0], [60, 12, 24, 120])


def test_risks_add_up_to_the_cases_of_the_same_people_fully_followed(calibration):
    rows, outcome = lives(60_000, 1)
    risks = calibration.horizon_risks(rows)
    measured = measure_horizons(rows, calibration, str(END), 40, 0)
    old = rows["age"].to_numpy() > 75
    assert list(risks) == [12, 24, 60]
    assert (np.diff(list(risks.values()), axis=0) >= 0).all()
    for months, days in HORIZON_DAYS.items():
        cases = outcome <= days
        assert 0.9 < risks[months].sum() / cases.sum() < 1.1
        assert 0.9 < risks[months][old].sum() / cases[old].sum() < 1.1
        own = measured[str(months)]
        assert own["expected_to_observed"]["low"] < own["expected_to_observed"]["high"]
        assert own["expected_to_observed"]["value"] == pytest.approx(1, abs=0.1)
        assert own["auroc"]["value"] == pytest.approx(sk.roc_auc_score(cases, risks[months]), abs=0.025)
    assert rows["days_to_outcome"].drop_null().length() < 0.7 * (outcome <= 1826).sum()


def test_cumulative_incidence_is_aalen_and_johansens():
    rows, _ = lives(8000, 2, rate=0.05, by_age=False)
    rows = with_column(with_column(rows, "age", np.full(8000, 60.0)), "sex", ["F"] * 8000)
    rows = with_column(rows, "log_odds", np.zeros(8000))
    days, cause = first_events(rows)
    # Someone who leaves on a day was followed through it.
    fitter = AalenJohansenFitter(calculate_variance=False, seed=0, jitter_level=1e-3)
    with pytest.warns(Warning, match="Tied event times"):
        reference = fitter.fit(days + 0.6 * (cause == 0), cause, event_of_interest=1).cumulative_density_
    fitted = BASE.with_horizons(rows, HORIZON_DAYS)
    measured = measure_horizons(rows, fitted, None, 0, 0)
    for months, last in HORIZON_DAYS.items():
        expected = reference.loc[: last + 0.5].to_numpy()[-1, 0]
        assert measured[str(months)]["incidence"]["value"] == pytest.approx(expected, rel=0.005)
        assert fitted.horizon_risks(rows)[months][0] == pytest.approx(expected, rel=0.03)


def test_the_censored_auroc_and_brier_score_equal_plain_loops_over_kaplan_meier_weights():
    rows, _ = lives(600, 3, rate=0.1)
    rows = with_column(with_column(rows, "age", np.full(600, 60.0)), "sex", ["F"] * 600)
    fitted = BASE.with_horizons(rows, [12])
    risk = fitted.horizon_risks(rows)[12]
    days, cause = first_events(rows)
    staying = KaplanMeierFitter().fit(days + 0.5 * (cause == 0), cause == 0)
    labels = (cause == 1) & (days <= 365)
    weights = np.array(
        [0 if c == 0 and d < 365 else 1 / staying.predict(min(d, 365)) for d, c in zip(days, cause, strict=True)]
    )
    pairs = [(i, j) for i in np.flatnonzero(labels) for j in np.flatnonzero(~labels)]
    won = sum(weights[i] * weights[j] * (np.sign(risk[i] - risk[j]) + 1) / 2 for i, j in pairs)
    auroc = won / sum(weights[i] * weights[j] for i, j in pairs)
    brier = sum(w * (r - y) ** 2 for w, r, y in zip(weights, risk, labels, strict=True)) / 600

    metric = ScreeningMetrics(threshold=0.3)
    metric.update(*map(torch.tensor, (risk, labels, weights)))
    values = metric.compute()
    assert [values["auroc"].item(), values["brier"].item()] == pytest.approx([auroc, brier])
    assert values["flagged_share"].item() == pytest.approx((risk >= 0.3).mean())
    assert measure_horizons(rows, fitted, None, 0, 0)["12"]["auroc"]["value"] == pytest.approx(auroc, abs=1e-3)


def test_a_weight_counts_as_that_many_rows():
    rows = scored_rows(1000, 0, base=-3)
    weights = np.random.default_rng(0).integers(4, size=3000)
    repeated = rows.take(np.repeat(np.arange(3000), weights))
    risk, labels = rows["true_risk"].to_numpy(), labels_of(rows)
    values = MetricTally(risk, labels, 0.2, weights=weights).values()
    expected = MetricTally(repeated["true_risk"].to_numpy(), labels_of(repeated), 0.2).values()
    assert values == pytest.approx(expected | {"flagged_share": (risk >= 0.2).mean()}, rel=1e-3, abs=1e-3)
    cleared = risk < threshold_at(risk, labels, 0.9, weights)
    assert 0.9 <= np.average(cleared[~labels], weights=weights[~labels]) < 0.901
    weighted = Calibration.fit(with_column(rows, "weight", weights), False, 0.9)
    assert weighted.risk(rows) == pytest.approx(Calibration.fit(repeated, False, 0.9).risk(rows), rel=1e-3)


def test_heavy_weights_do_not_make_few_cases_look_like_many():
    labels = np.arange(200) < 6
    tally = MetricTally(np.linspace(0, 0.4, 200), labels, 0.3, weights=np.full(200, 4.0))
    assert bootstrap({0: tally}, 50, 0)[0].estimates()["sensitivity"]["high"] == pytest.approx(wilson(0, 6)[1])


@pytest.mark.parametrize("seed", range(4))
def test_a_handful_of_cases_gives_steady_risks_that_reload(seed):
    rows, outcome = lives(600, seed, rate=0.004)
    fitted = BASE.with_horizons(rows, HORIZON_DAYS)
    risk = fitted.horizon_risks(rows)[24]
    assert 0.4 < risk.sum() / (outcome <= 730).sum() < 2 and risk.max() < 0.7
    assert Calibration.load(json.loads(json.dumps(asdict(fitted), allow_nan=False))) == fitted


def test_without_cases_or_follow_up_there_are_no_horizons():
    rows, _ = lives(600, 0)
    no_cases = with_column(rows, "days_to_outcome", pa.nulls(600, pa.int32()))
    for fitted in (BASE, BASE.with_horizons(no_cases, [12]), BASE.with_horizons(rows, [120])):
        assert fitted.horizon_risks(rows) == {}


def finished(folder, evidence, rows):
    metrics = write_results(folder, replace(evidence, held_out=rows), EvaluationConfig(resamples=20), 0)
    write_scores(folder, {"held_out": rows}, evidence.calibration)
    (folder / "config.yaml").write_text("{}")
    return metrics


def test_censored_rows_stay_on_the_list_and_are_negatives_in_no_file_or_comparison(tmp_path):
    evidence = synthetic_evidence(1500)
    rows = evidence.held_out
    left = ~labels_of(rows) & (np.arange(4500) % 3 == 0)
    weights = np.float32(np.where(labels_of(rows), 1, 1.5) * ~left)
    new = finished(tmp_path / "new", evidence, with_column(rows, "weight", weights))
    old = finished(tmp_path / "old", evidence, rows)
    assert pq.read_table(tmp_path / "new/predictions.parquet").num_rows == (~left).sum()
    listed = new["listed"]
    assert listed["flagged"] == old["listed"]["flagged"]
    assert listed["flagged"] == sum(
        listed[key] for key in ("found", "found_in_gap", "false_alarms", "flagged_censored")
    )
    assert sum(new["counts"][key] for key in ("found", "missed", "false_alarms", "cleared", "censored")) == 4500

    with pytest.raises(UserError, match="different cohorts"):
        compare([tmp_path / "old", tmp_path / "new"], tmp_path)
    as_released = read_scores(tmp_path / "old", "held_out").drop_columns("weight")
    pq.write_table(as_released, tmp_path / "old/scores.parquet")
    compare([tmp_path / "old", tmp_path / "new"], tmp_path)
    with (tmp_path / "compare.csv").open() as file:
        aurocs = [float(row["value"]) for row in csv.DictReader(file) if row["metric"] == "auroc"]
    assert aurocs == pytest.approx([new["held_out"]["auroc"]["value"]] * 2)


def test_risks_hold_in_the_lower_half_when_the_score_is_squeezed_there():
    def squeezed(seed):
        rows, outcome = lives(60_000, seed, rate=0.03)
        score = (rows["log_odds"].to_numpy() + 3) / 2
        return with_column(rows, "log_odds", np.where(score < 0.3, 0.3 + 0.4 * (score - 0.3), score)), outcome

    rows, outcome = squeezed(5)
    risk = BASE.with_horizons(squeezed(4)[0], [12]).horizon_risks(rows)[12]
    low = risk < np.median(risk)
    assert risk[low].sum() == pytest.approx((outcome[low] <= 365).sum(), rel=0.15)
