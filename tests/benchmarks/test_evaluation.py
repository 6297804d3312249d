"""Intervals and the report, on synthetic predictions with about 2% cases."""

import pytest

from catchfm.evaluation.calibration import labels_of
from catchfm.evaluation.config import EvaluationConfig
from catchfm.evaluation.intervals import bootstrap
from catchfm.metrics.tally import MetricTally
from catchfm.report.results import write_results
from tests.evaluation.synthetic import scored_rows, synthetic_evidence


def test_1000_resamples_of_every_metric_on_31_000_rows(benchmark):
    rows = scored_rows(31_000, 0, years=1, base=-4.2)  # 4% cases, as in CATCH-FM's test sets

    def intervals():
        return bootstrap({0: MetricTally(rows["true_risk"].to_numpy(), labels_of(rows), 0.3)}, 1000, seed=0)[
            0
        ].estimates()

    auroc = benchmark.pedantic(intervals, rounds=3)["auroc"]
    assert 0 < auroc["high"] - auroc["low"] < 0.03


@pytest.mark.parametrize(("patients", "years"), [(2000, 5), (200_000, 5), (1_000_000, 1)])
def test_all_results(benchmark, tmp_path, patients, years):
    evidence = synthetic_evidence(patients, years=years)
    metrics = benchmark.pedantic(write_results, (tmp_path, evidence, EvaluationConfig(), 0))
    assert metrics["counts"]["rows"] == patients * years
