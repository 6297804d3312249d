import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn import metrics as sk

from catchfm.errors import UserError
from catchfm.evaluation.calibration import Calibration, labels_of
from catchfm.evaluation.config import EvaluationConfig
from catchfm.report import results
from catchfm.report.results import print_summary, write_results
from catchfm.report.wording import number
from tests.evaluation.synthetic import synthetic_evidence, with_column

pytestmark = pytest.mark.filterwarnings("error")
QUICK = EvaluationConfig(resamples=50, prevalence=0.001)


@pytest.fixture(scope="module")
def evidence():
    return synthetic_evidence(2000)


@pytest.fixture(scope="module")
def run(tmp_path_factory, evidence):
    out = tmp_path_factory.mktemp("run [肺]")
    assert write_results(out, evidence, QUICK, 0) == metrics_of(out)
    return out


def metrics_of(out):
    return json.loads((out / "metrics.json").read_bytes())


def text_of(out):
    page = (out / "report.html").read_text(encoding="utf-8")
    return " ".join(re.sub(r"<style>.*?</style>|<[^>]*>", "", page, flags=re.S).split())


def test_a_source_with_shifted_dates_is_given_no_end(run, tmp_path):
    shifted = synthetic_evidence(2000)
    shifted.cohort.audit["end"] = None
    write_results(tmp_path, shifted, QUICK, 0)
    assert "6,301 patients, and is taken to end on 2014-12-31. A row" in text_of(run)
    assert "6,301 patients. A row" in text_of(tmp_path)


def test_metrics_and_flags_follow_from_the_predictions_file(run):
    with (run / "predictions.parquet").open("rb") as file:
        table, metrics = pq.read_table(file), metrics_of(run)
    assert [str(field.type) for field in table.schema] == ["int64", "timestamp[us]", "bool", "bool", "float"]
    labels, flagged, risk = (table[index].to_numpy() for index in (2, 3, 4))
    assert np.array_equal(flagged, risk >= metrics["threshold"])
    expected = [sk.roc_auc_score(labels, risk), sk.average_precision_score(labels, risk), labels[flagged].mean()]
    assert [metrics["held_out"][name]["value"] for name in ("auroc", "auprc", "ppv")] == pytest.approx(expected, 1e-12)


def test_the_ceiling_has_its_own_risks_and_its_net_benefit_is_at_the_models_threshold(run, evidence):
    labels, metrics = labels_of(evidence.held_out), metrics_of(run)
    assert metrics["ceiling"]["auroc"]["value"] == pytest.approx(sk.roc_auc_score(labels, evidence.true_risk))
    cut = metrics["threshold"]
    expected = np.mean((evidence.true_risk >= cut) * np.where(labels, 1, -cut / (1 - cut)))
    assert metrics["ceiling"]["net_benefit"]["value"] == pytest.approx(expected)


def test_a_broken_tie_is_flagged_and_explained(evidence, tmp_path, capsys):
    tuning, rows = (
        with_column(rows, "log_odds", np.minimum(rows["log_odds"], 8)) for rows in (evidence.tuning, evidence.held_out)
    )
    tied = replace(evidence, calibration=Calibration.fit(tuning, False, 0.99), tuning=tuning, held_out=rows)
    metrics = write_results(tmp_path, tied, QUICK, 0)
    print_summary(metrics, tmp_path)
    assert metrics["held_out"]["specificity"]["value"] == pytest.approx(0.99, abs=0.005)
    assert all("tie at the threshold" in text for text in (text_of(tmp_path), capsys.readouterr().out))


def test_held_out_labels_move_no_threshold(run, evidence, tmp_path):
    shuffled = with_column(evidence.held_out, "boolean_value", labels_of(evidence.held_out)[::-1])
    before, after = metrics_of(run), write_results(tmp_path, replace(evidence, held_out=shuffled), QUICK, 0)
    assert after["held_out"]["auroc"]["low"] < 0.5 < after["held_out"]["auroc"]["high"]
    assert after["demographics"]["flagged_share"] == before["demographics"]["flagged_share"]
    thresholds = [[point["threshold"] for point in metrics["operating_points"]] for metrics in (before, after)]
    assert thresholds[0] == thresholds[1]


def test_the_first_screen_gives_counts_per_100_000(run, evidence):
    labels = labels_of(evidence.held_out)
    flagged = evidence.calibration.risk(evidence.held_out) >= evidence.calibration.threshold
    sooner = evidence.calibration.risk(evidence.in_gap) >= evidence.calibration.threshold
    scale = 1e5 / (len(labels) + len(sooner))
    found, cases = (round(scale * rows.sum()) for rows in (labels & flagged, labels))
    flags = flagged.sum() + sooner.sum()
    months = np.median(evidence.held_out["days_to_diagnosis"].to_numpy()[labels & flagged]) / 30.4375
    first = text_of(run).partition("Metrics")[0]
    assert f"flags {scale * flags:,.0f}." in first
    assert f"finds {found:,} of them, typically {months:.0f} months ahead, and misses {cases - found:,}." in first
    assert f"Another {scale * sooner.sum():,.0f} of those flagged are diagnosed sooner, within 12 months." in first
    people = len({*evidence.held_out["subject_id"].filter(flagged), *evidence.in_gap["subject_id"].filter(sooner)})
    assert people < flags and f"{flags} flags fell on {people} people" in first
    assert "Simulated data" in first


def test_the_report_loads_nothing_keeps_text_as_text_and_holds_no_ids(run):
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert not re.search(r"<script|url\(|@import|https?:", page)
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="([^"]*)', page))
    assert page.count("<img") == 7
    assert not re.search(r"70\d{8}", page)


def test_small_counts_are_suppressed(evidence, tmp_path):
    rows = with_column(evidence.held_out, "sex", np.where(np.arange(6000) < 3, None, evidence.held_out["sex"]))
    rows = with_column(rows, "weight", np.float32(np.arange(6000) != np.argmin(labels_of(rows))))
    metrics = write_results(tmp_path, replace(evidence, held_out=rows, in_gap=evidence.in_gap[:2]), QUICK, 0)
    by_sex = {group["name"]: group.get("rows") for group in metrics["subgroups"] if group["by"] == "Sex"}
    assert by_sex["Unknown"] is by_sex["Female"] is None
    assert text_of(tmp_path).count("Fewer than 5 test rows") == 1
    assert "18 or older suppressed" in text_of(tmp_path)


def test_a_case_control_design_is_shown_beside_the_population(tmp_path):
    evidence = synthetic_evidence(2000, case_control=True)
    metrics, rows = write_results(tmp_path, evidence, QUICK, 0), evidence.design_held_out
    expected = sk.roc_auc_score(labels_of(rows), rows["log_odds"])
    assert metrics["design_held_out"]["auroc"]["value"] == pytest.approx(expected, abs=1e-4)
    assert metrics["design_held_out"]["ppv"]["value"] > metrics["held_out"]["ppv"]["value"]
    assert metrics["counts"]["rows"] == len(evidence.held_out)
    assert "times as common in the case-control set" in text_of(tmp_path)
    assert "gives part of the label away" in text_of(tmp_path).partition("Metrics")[0]


def test_a_useless_model_is_called_so_and_what_is_undefined_is_null(evidence, tmp_path, capsys):
    tuning, rows = (with_column(rows, "log_odds", np.zeros(6000)) for rows in (evidence.tuning, evidence.held_out))
    useless = replace(
        evidence,
        calibration=Calibration.fit(tuning, False, 0.99),
        tuning=tuning,
        held_out=rows,
        in_gap=rows[:0],
        true_risk=None,
        curves={},
    )
    metrics = write_results(tmp_path, useless, QUICK, 0)
    assert (
        metrics["held_out"]["ppv"]
        == metrics["held_out"]["calibration_slope"]
        == dict.fromkeys(metrics["held_out"]["auroc"])
    )
    assert "Do not rely on this model" in text_of(tmp_path)
    assert "No. It ranks people worse" in text_of(tmp_path)
    print_summary(metrics, tmp_path)
    assert re.search(r"PPV +n/a", capsys.readouterr().out)


def test_a_test_split_without_cases_is_refused(evidence, tmp_path):
    rows = with_column(evidence.held_out, "boolean_value", np.zeros(6000, bool))
    with pytest.raises(UserError, match="held_out split has 0 cases"):
        write_results(tmp_path, replace(evidence, held_out=rows), QUICK, 0)


def test_a_run_that_fails_to_report_is_not_marked_finished(evidence, tmp_path, monkeypatch):
    (tmp_path / "metrics.json").write_text("{}")
    monkeypatch.setattr(results, "write_report", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        write_results(tmp_path, evidence, QUICK, 0)
    assert [file.name for file in tmp_path.iterdir()] == ["predictions.parquet"]


def test_the_summary_of_pretraining_needs_no_heavy_library():
    script = """
import pathlib, sys
from catchfm.report.summary import print_summary
pretrain = {"loss": 4.5, "tokens_per_second": None, "vocabulary_size": 1200}
print_summary({"pretrain": pretrain, "resumed_from_step": 7}, pathlib.Path("runs/[red]"))
assert not {"torch", "matplotlib", "numpy"} & set(sys.modules)
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert all(part in printed for part in ("loss 4.500", "1,200", "step 7", "runs/[red]"))


def test_figures_of_a_rare_cancer_are_not_printed_as_zero():
    assert [number(0.00013, name) for name in ("auprc", "ppv", "prevalence")] == ["0.00013", "0.013%", "0.013%"]


def test_a_small_difference_keeps_its_sign():
    assert [number(value, "auroc", "+") for value in (-0.0001, 0.0001, -1e-17)] == ["-0.000", "+0.000", "+0.000"]


@pytest.mark.parametrize("setting", [{"specificity": 99}, {"prevalence": 0}, {"resamples": -1}])
def test_settings_out_of_range_are_refused(setting):
    with pytest.raises(UserError, match=next(iter(setting))):
        EvaluationConfig(**setting)


def test_person_columns_are_subgroups_whose_gaps_survive_suppression(evidence, tmp_path):
    ids = evidence.held_out["subject_id"].unique().to_numpy()
    region = np.where(ids % 2 == 0, "<north>", "south").astype(object)
    region[:300] = [f"house {number}" for number in range(300)]
    people = pa.table({"subject_id": ids, "region": region})[:-500]
    north = np.isin(evidence.held_out["subject_id"], ids[:-500][region[:-500] == "<north>"])
    rows = with_column(evidence.held_out, "log_odds", evidence.held_out["log_odds"].to_numpy() - 5 * north)
    metrics = write_results(tmp_path, replace(evidence, held_out=rows, people=people), QUICK, 0)
    groups = {group["name"]: group for group in metrics["subgroups"] if group["by"] == "region"}
    assert list(groups) == ["<north>", "south", "(other values)", "(not recorded)"]
    underserved = groups["<north>"]
    risk, labels = evidence.calibration.risk(rows), labels_of(rows)
    wide = risk >= np.median(evidence.calibration.risk(evidence.tuning)[labels_of(evidence.tuning)])
    assert underserved["observed_to_expected"]["value"] == pytest.approx(labels[north].sum() / risk[north].sum())
    assert underserved["gaps"]["observed_to_expected"]["low"] > 0
    by_sex = [group for group in metrics["subgroups"] if group["by"] == "Sex"]
    female = rows["sex"].to_numpy() == "F"
    assert by_sex[0]["gaps"]["wide_sensitivity"]["value"] == pytest.approx(
        wide[labels & female].mean() - wide[labels].mean()
    )
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;north&gt;" in page and "house" not in page


def test_places_are_filled_from_the_top_of_the_real_list(run, evidence):
    risk = np.concatenate([evidence.calibration.risk(rows) for rows in (evidence.held_out, evidence.in_gap)])
    found = np.append(labels_of(evidence.held_out), np.zeros(len(evidence.in_gap)))[np.argsort(-risk)].cumsum()
    scale = 1e5 / len(risk)
    for point in metrics_of(run)["capacity"]:
        assert point["found"] == pytest.approx(
            scale * np.interp(point["places"] / scale, 1 + np.arange(len(risk)), found)
        )
        assert point["found"] + point["found_in_gap"] + point["false_alarms"] == pytest.approx(point["places"])


def test_a_column_of_many_numbers_is_banded_and_one_of_postcodes_is_not(evidence, tmp_path):
    ids = evidence.held_out["subject_id"].unique().to_numpy()
    number = np.arange(len(ids)) % 100
    bmi = [None if each == 0 else "declined" if each == 99 else f"{20 + each / 5}" for each in number]
    people = pa.table({"subject_id": ids, "bmi": bmi, "zip": [f"{each % 25:05}" for each in number]})
    groups = write_results(tmp_path, replace(evidence, people=people), QUICK, 0)["subgroups"]
    bands = [group["name"] for group in groups if group["by"] == "bmi"]
    assert bands == [
        "Under 25",
        "25 to under 29.9",
        "29.9 to under 34.8",
        "34.8 or more",
        "(other values)",
        "(not recorded)",
    ]
    assert "00003" in [group["name"] for group in groups if group["by"] == "zip"]


def test_the_model_card_keeps_text_as_text_and_hides_small_counts(tmp_path):
    evidence = synthetic_evidence(2000)
    evidence.cohort.audit["outcome"] = "lung_cancer | <img src=x>\n# [a](http://b) _c_"
    (tmp_path / "model").mkdir()
    metrics = write_results(tmp_path, evidence, QUICK, 0)
    card = (tmp_path / "model_card.md").read_text(encoding="utf-8")
    assert card == (tmp_path / "model/model_card.md").read_text(encoding="utf-8")
    assert card.splitlines()[0].endswith(r"lung_cancer \| \<img src=x\> \# \[a\](http\://b) \_c\_")
    assert "**Simulated data.**" in card
    assert f"AUROC was {metrics['held_out']['auroc']['value']:.3f}" in card
    assert "| 18 or older | suppressed |" in card
    assert not re.search(r"70\d{8}", card)
