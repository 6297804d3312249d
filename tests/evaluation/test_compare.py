import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from catchfm.errors import UserError
from catchfm.evaluation.config import EvaluationConfig
from catchfm.evaluation.scores import write_scores
from catchfm.report.compare import compare
from catchfm.report.results import write_results
from tests.evaluation.synthetic import synthetic_evidence, with_column


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root, evidence = tmp_path_factory.mktemp("runs"), synthetic_evidence(1500)
    rows = evidence.held_out
    noisy = with_column(
        rows, "log_odds", rows["log_odds"].to_numpy() + np.random.default_rng(0).normal(0, 6, len(rows))
    )
    held_out = {"<b>good": rows, "=1+1": noisy.take(np.arange(len(rows))[::-1]), "other": evidence.tuning}
    for name, table in held_out.items():
        write_results(
            root / name, replace(evidence, held_out=table, true_risk=None), EvaluationConfig(resamples=100), 3
        )
        write_scores(root / name, {"held_out": table}, evidence.calibration)
        (root / name / "config.yaml").write_text(f"cohort: {{gap_months: {6 if name == 'other' else 12}}}")
    return [root / name for name in held_out]


def test_runs_are_paired_by_row_and_keep_their_own_figures(runs, tmp_path):
    compare(runs[:2], tmp_path)
    with (tmp_path / "compare.csv").open() as file:
        good, noisy = (row for row in csv.DictReader(file) if row["metric"] == "auroc")
    for row, run in zip((good, noisy), runs, strict=False):
        own = json.loads((run / "metrics.json").read_bytes())["held_out"]["auroc"]
        assert {key: float(row[key]) for key in own} == pytest.approx(own)
    assert float(noisy["difference"]) == pytest.approx(float(noisy["value"]) - float(good["value"]))
    assert float(noisy["difference_low"]) < float(noisy["difference"]) < float(noisy["difference_high"]) < 0
    assert (good["difference"], noisy["run"]) == ("", "'=1+1")
    page = (tmp_path / "compare.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;good" in page
    assert "<b>good" not in page


def test_net_benefit_is_compared_at_the_first_runs_threshold(runs, tmp_path):
    strict = shutil.copytree(runs[0], tmp_path / "strict")
    metrics = json.loads((strict / "metrics.json").read_bytes())
    (strict / "metrics.json").write_text(json.dumps(metrics | {"threshold": 2 * metrics["threshold"]}))
    compare([runs[0], strict], tmp_path)
    with (tmp_path / "compare.csv").open() as file:
        differences = {row["metric"]: float(row["difference"] or "nan") for row in csv.DictReader(file)}
    assert differences["net_benefit"] == 0 > differences["flagged_share"]


def test_different_cohorts_are_refused_with_the_setting_that_differs(runs, tmp_path):
    with pytest.raises(UserError, match=r"different cohorts: run both with the same cohort\.gap_months"):
        compare(runs, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("metrics.json", None, "not a finished run"),
        ("metrics.json", '{"pretrain": {}}', "only pretrained"),
        ("scores.parquet", "cut short", "damaged"),
    ],
)
def test_a_folder_without_results_is_refused(runs, tmp_path, file, content, message):
    broken = shutil.copytree(runs[0], tmp_path / "broken")
    (broken / file).unlink()
    if content:
        (broken / file).write_text(content)
    with pytest.raises(UserError, match=message):
        compare([runs[0], broken], tmp_path)


def test_one_run_is_refused(runs, tmp_path):
    with pytest.raises(UserError, match="two or more"):
        compare([runs[0], runs[0]], tmp_path)
