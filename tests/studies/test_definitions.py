import re
from pathlib import Path

import pytest
import yaml

from catchfm import UserError
from catchfm.base import recipes
from catchfm.config import parse_overrides
from catchfm.runs.fit import pretrains
from catchfm.studies.definition import cells, load_study
from catchfm.studies.runner import Runner
from catchfm.studies.study import run_study

STUDIES = sorted(recipes.shipped("study"))


def lines(name, settings=None, small=False, **options):
    study = load_study(name, options, small)
    return study, cells(study, parse_overrides(settings or {}), Path("stand-in"))


def pretrainings(*arguments, **options):
    study, found = lines(*arguments, **options)
    plans = (plan for cell in found for group in Runner(study, Path()).plans(cell) for plan in group)
    return {plan.pretraining.out for plan in plans if plan.pretraining}


@pytest.mark.parametrize("name", STUDIES)
def test_every_study_parses_and_scales_down(name):
    one_task = {"cohort.task": "lung"}
    (_, full), (_, small) = lines(name, one_task), lines(name, one_task, small=True)
    assert [cell.name for cell in full] == [cell.name for cell in small]
    for large, tiny in zip(full, small, strict=True):
        assert large.config.cohort.design.endswith("_paper") or name == "describe"
        assert tiny.config.data.source == "simulated"
        assert tiny.config.model.get("width", 16) == 16
        assert tiny.config.model.get("path", "stand-in") == "stand-in"
        assert name == "describe" or pretrains(tiny.config) == pretrains(large.config)


def test_lumics_baselines_get_every_feature():
    *baselines, _ = lines("lumic_table2")[1]
    assert [cell.config.model.get("columns", cell.config.model.get("codes", 1)) for cell in baselines] == [None] * 8


def test_named_lines_are_picked_in_any_letter_case():
    assert [cell.name for cell in lines("lumic_table2", vary={"model": ["knn", "lumic"]})[1]] == ["knn", "lumic"]


def test_the_docs_name_every_study():
    page = (Path(__file__).parents[2] / "docs" / "studies.md").read_text()
    assert set(STUDIES) <= set(re.findall(r"catchfm study (\w+)", page))


def test_pretraining_is_shared_exactly_when_its_settings_and_patients_are():
    by_cancer = pretrainings("catchfm_table20")
    assert len(by_cancer) == 1
    assert pretrainings("catchfm_table19", {"cohort.task": "lung"}, folds=2, seeds=2) == by_cancer
    assert len(pretrainings("catchfm_table6") - by_cancer) == 4
    assert len(pretrainings(None, {"config": "fm_70m", "grid": {"train.epochs": [1, 2]}}, folds=3, seeds=2)) == 3


def test_a_given_key_narrows_a_study_and_reaches_only_the_models_that_have_it():
    _, found = lines("catchfm_table17", {"cohort.task": "liver", "model.layers": 3})
    assert [(cell.name, cell.config.model.get("layers")) for cell in found] == [
        ("liver, fm_1b", 3),
        ("liver, xgboost", None),
        ("liver, qwen", None),
    ]
    assert [cell.name for cell in lines("lumic_table3", vary={"Input": ["No orders"]})[1]] == ["No orders"]


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"fold": 3}, "Did you mean 'folds'"),
        ({"folds": 1}, "at least 2"),
        ({"metrics": ["auc"]}, "Unknown metric"),
        ({"choose_by": "prevalence"}, "Unknown choose_by"),
        ({"vary": {"seed": 3}}, "give a list"),
        ({"set": {"grid": {"cohort.gap_months": [6, 12]}}}, "judged alike"),
        ({"set": {"grid": {"model.rounds": 3}}}, "needs a list"),
        ({"set": {"grid": {"model.round": [3]}}}, r"model\.rounds"),
        ({"set": {"only": {"height": 3}}}, "Unknown column"),
        ({"set": {"only": {"age": [3]}}}, r"\[low, high\]"),
        ({"set": {"only": {"sex": "male"}}}, "F or M"),
        ({"set": {"test": {"train.epochs": 3}}}, "as it was trained"),
    ],
)
def test_a_wrong_study_is_refused_before_anything_runs(tmp_path, written, message):
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(written))
    with pytest.raises(UserError, match=message):
        run_study(str(tmp_path / "mine.yaml"), {"config": "lightgbm", "out": tmp_path / "out"})
    assert not (tmp_path / "out").exists()


def test_a_dry_run_lists_pretraining_first_and_keeps_the_devices(tmp_path, capsys):
    settings = {"out": tmp_path, "trainer.devices": 8, "cohort.task": "lung"}
    run_study("catchfm_table20", settings, dry_run=True)
    first, *later = (
        yaml.safe_load(Path(line.split()[-1]).read_text()) for line in capsys.readouterr().out.splitlines()
    )
    assert [(run["pretrain"]["start_from"], run["trainer"]) for run in later] == [(first["out"], {"devices": 8})] * 2
    with pytest.raises(UserError, match="--dry-run"):
        run_study("catchfm_table20", settings)
