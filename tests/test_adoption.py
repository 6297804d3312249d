"""Comparators, predictors and the model card, through the calls that users make."""

import pytest

import catchfm
from catchfm.errors import UserError
from catchfm.training.saved import SavedModel
from tests.small_runs import read, small_settings, trained


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.getbasetemp()


def test_a_model_is_no_better_than_its_own_risks_and_compare_agrees_with_evaluate(folder, tmp_path):
    run = trained(folder)
    rows = read(run.path / "scores.parquet").to_pylist()
    lines = [f"{row['subject_id']},{row['risk']!r},{row['prediction_time']}" for row in rows]
    (tmp_path / "own.csv").write_text("\n".join(["subject_id,score,time", *lines]))
    comparators = {"own": tmp_path / "own.csv", "age": "age_50_to_80"}
    tested = run.evaluate({"evaluation.comparators": comparators}, out=tmp_path / "tested").metrics
    own = tested["versus"]["own"]
    listed = tested["listed"]
    assert own["more_found"]["value"] == own["auroc"]["difference"]["value"] == own["unscored_rows"] == 0
    assert own["found"]["model"] == pytest.approx(listed["estimated"]["found"] * 100_000 / listed["rows"])
    assert own["net_benefit"]["model"] == pytest.approx(tested["held_out"]["net_benefit"]["value"])

    compared = catchfm.compare([run], out=tmp_path / "compared", comparators=comparators).to_pylist()
    [line] = [each for each in compared if (each["reference"], each["metric"]) == ("versus.age", "found_per_100000")]
    assert line["difference_low"] == pytest.approx(tested["versus"]["age"]["more_found"]["low"])


def test_a_mistake_is_refused_before_training_and_a_changed_rule_after_it(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rule = tmp_path / "rule.yaml"
    settings = small_settings(folder) | {"evaluation.comparators.today": "rule.yaml", "out": tmp_path / "run"}
    rule.write_text("when: {age: {least: 60}}")
    with pytest.raises(UserError, match="Comparator today"):
        catchfm.run("demographics", settings)
    assert not (tmp_path / "run/model").exists()

    rule.write_text("{description: <b>over 60</b>, when: {age: {min: 60}}}")
    first = catchfm.run("demographics", settings).metrics
    assert str(rule) in (tmp_path / "run/config.yaml").read_text()
    assert "&lt;b&gt;over 60" in (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert catchfm.run("demographics", settings).metrics == first
    for change in ({"evaluation.comparators.more": "oldest_first"}, {"evaluation.comparators.today": None}):
        with pytest.raises(UserError, match=r"other evaluation\.comparators"):
            catchfm.run("demographics", settings | change)
    rule.write_text("when: {age: {min: 70}}")
    with pytest.raises(UserError, match=r"other evaluation\.comparators"):
        catchfm.run("demographics", settings)


def test_each_task_gets_the_comparators_that_are_meant_for_it(folder, tmp_path):
    (tmp_path / "rule.yaml").write_text("{tasks: liver, when: {sex: male}}")
    comparators = {"men": tmp_path / "rule.yaml", "age": "oldest_first"}
    settings = {"cohort.task": ["lung", "liver"], "evaluation.comparators.men": comparators["men"]}
    run = catchfm.run("demographics", small_settings(folder) | settings, out=tmp_path / "run")
    tested = run.evaluate({"evaluation.comparators": comparators}, out=tmp_path / "tested")
    for each, expected in ((run, [[], ["men"]]), (tested, [["age"], ["age", "men"]])):
        assert [sorted(each.metrics["tasks"][task]["versus"]) for task in ("lung", "liver")] == expected
        assert "Against today's rule" in (each.path / "report.html").read_text(encoding="utf-8")
    lines = catchfm.compare([run, tested], out=tmp_path / "compared", comparators=comparators).to_pylist()
    assert {line["task"] for line in lines if line["reference"] == "versus.men"} == {"liver"}


def test_a_run_names_its_predictors_and_its_card_travels_with_the_model(folder):
    run = trained(folder)
    leading = run.metrics["predictors"]["leading"]
    assert next(row for row in leading if row["code"] == "age")["odds_ratio"] > 1
    card = (run.path / "model/model_card.md").read_text(encoding="utf-8")
    assert "ICD10CM/C34" in card
    assert all(row["code"] in card for row in leading)
    assert str(folder) not in card
    SavedModel(run.path / "model").verify()
