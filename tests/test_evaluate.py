import shutil

import pytest

import catchfm
from catchfm import UserError
from catchfm.config import load_config
from catchfm.report.summary import print_summary
from tests.small_runs import SIMULATOR, patients, predicted, read, small_settings, trained

OTHER_SITE = {"data.seed": 5, "data.simulator.incidence_scale": 1.5}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def recalibrated(run, tmp_path_factory):
    return run.evaluate(OTHER_SITE, out=tmp_path_factory.mktemp("site") / "out", recalibrate=True)


def test_the_same_records_give_the_run_s_own_results(run, tmp_path):
    again = run.evaluate(out=tmp_path)
    assert again.metrics["held_out"] == run.metrics["held_out"]
    assert read(tmp_path / "predictions.parquet").equals(read(run.path / "predictions.parquet"))
    assert not (tmp_path / "model").exists()
    assert "catchfm evaluate" in (tmp_path / "report.html").read_text()


def test_a_test_on_the_years_of_training_is_called_so(run, tmp_path, capsys):
    later = {"data.end": None, "data.outcomes_from": "2013-01-01"}
    same = run.evaluate(later, out=tmp_path / "same")
    print_summary(same.metrics, same.path)
    assert same.metrics["evaluated"]["overlap"]["share"] == 1
    for text in (capsys.readouterr().out, (same.path / "report.html").read_text()):
        assert "to 2013-12, and 100% of the test rows" in text

    earlier = catchfm.run(str(run.path / "config.yaml"), {"data.end": "2012-12-31"}, out=tmp_path / "earlier")
    temporal = earlier.evaluate(later, out=tmp_path / "temporal")
    assert temporal.metrics["evaluated"]["overlap"]["share"] == 0
    assert "no test on later years" not in (temporal.path / "report.html").read_text()
    again = earlier.evaluate(later, out=tmp_path / "again", recalibrate=True).evaluate(out=tmp_path / "last")
    assert again.metrics["evaluated"]["overlap"] == same.metrics["evaluated"]["overlap"]


def test_nobody_that_the_model_was_fitted_on_is_tested(run, tmp_path):
    wider = run.evaluate({"cohort.split_fractions": [0.3, 0.4, 0.3]}, out=tmp_path)
    assert patients(tmp_path, "held_out") > patients(run.path, "held_out")
    assert predicted(tmp_path) == predicted(run.path)
    assert wider.metrics["left_out_as_fitted_on"] > 100
    scores = read(tmp_path / "scores.parquet").to_pydict()
    assert not set(scores["subject_id"]) & patients(run.path, "train")


def test_recalibration_moves_the_risks_and_keeps_their_order(run, recalibrated, tmp_path):
    before, after = run.evaluate(OTHER_SITE, out=tmp_path).metrics, recalibrated.metrics
    assert before["threshold"] == run.metrics["threshold"] != after["threshold"]
    assert after["held_out"]["auroc"]["value"] == pytest.approx(before["held_out"]["auroc"]["value"], abs=1e-3)
    tuning = [row for row in read(recalibrated.path / "scores.parquet").to_pylist() if row["part"] == "tuning"]
    assert sum(row["risk"] for row in tuning) == pytest.approx(sum(row["boolean_value"] for row in tuning), rel=0.02)


def test_a_recalibrated_folder_is_a_run(run, recalibrated, tmp_path):
    new, old = recalibrated.score("2013-12-31").table, run.score("2013-12-31", OTHER_SITE).table
    assert sorted(new["subject_id"].to_pylist()) == sorted(old["subject_id"].to_pylist())
    assert new["risk"][0] != old["risk"][0]
    recalibrated.evaluate({"cohort.split_fractions": [0.3, 0.4, 0.3]}, out=tmp_path)
    assert patients(tmp_path, "held_out") & patients(recalibrated.path, "tuning")
    assert not predicted(tmp_path) & patients(recalibrated.path, "tuning")


def test_another_design_brings_its_rules_and_keeps_the_model_s_window(run, tmp_path):
    result = run.evaluate({"cohort.design": "lumic_paper", "cohort.visit_each_year": False}, out=tmp_path)
    rules = load_config(str(tmp_path / "config.yaml")).cohort
    assert (rules.sampling, rules.history_months) == ("last_record", 1200)
    assert result.metrics["design_counts"]["cases"] > 0
    back = load_config(str(tmp_path / "config.yaml"), ["cohort.design=population"]).cohort
    assert (back.sampling, back.controls_never) == ("yearly", "none")


def test_finished_results_are_read_and_never_replaced(run, recalibrated):
    files = [folder / "metrics.json" for folder in (run.path, recalibrated.path)]
    written = [file.stat().st_mtime_ns for file in files]
    run.evaluate(OTHER_SITE, out=recalibrated.path, recalibrate=True)
    for settings, out, recalibrate in [(OTHER_SITE, recalibrated, False), ({}, recalibrated, True), ({}, run, True)]:
        with pytest.raises(UserError, match="Choose another"):
            run.evaluate(settings, out=out.path, recalibrate=recalibrate)
    assert [file.stat().st_mtime_ns for file in files] == written


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.epochs": 3}, "as it was trained"),
        ({"evaluation.specificity": 0.5}, "--recalibrate"),
        ({"cohort.split_fractions": [0.2, 0.3, 0.5]}, "Without the patients on whom the model was fitted"),
    ],
)
def test_what_cannot_be_evaluated_is_refused(run, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        run.evaluate(settings, out=tmp_path)


def test_a_model_alone_needs_word_that_the_patients_are_new(run, tmp_path):
    alone = catchfm.load(shutil.copytree(run.path / "model", tmp_path / "copy"))
    data = small_settings(run.path.parent)["data"] | {"source": "simulated", "seed": 5}
    settings = {"data": data | {"simulator": SIMULATOR | {"incidence_scale": 1.5}}, "evaluation.resamples": 0}
    with pytest.raises(UserError, match="--new-patients"):
        alone.evaluate(settings, out=tmp_path / "out")
    assert (
        alone.evaluate(settings, out=tmp_path / "out", new_patients=True).metrics["threshold"]
        == run.metrics["threshold"]
    )
