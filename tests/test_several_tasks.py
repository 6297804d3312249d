import json
import shutil

import pyarrow.compute as pc
import pytest

import catchfm
from catchfm import UserError
from catchfm.report.overview import print_results
from catchfm.training.saved import SavedModel
from tests.small_runs import read, small_settings, trained
from tests.training.small import MODEL, STEPS

TASKS = {"cohort.task": ["lung", "liver", "bladder"]}  # the simulator has no bladder cancer


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    return catchfm.run("lightgbm", small_settings(folder) | TASKS | {"model.rounds": 30}, out=folder / "several")


def test_each_task_is_the_run_that_it_would_be_alone(several, tmp_path_factory):
    alone = trained(tmp_path_factory.getbasetemp())
    assert read(several.path / "tasks/lung/predictions.parquet") == read(alone.path / "predictions.parquet")
    assert several.metrics["tasks"]["lung"]["held_out"] == alone.metrics["held_out"]


def test_a_task_with_too_few_cases_is_reported_and_skipped(several, capsys):
    assert (list(several.metrics["tasks"]), list(several.metrics["skipped"])) == (["lung", "liver"], ["bladder"])
    page = (several.path / "report.html").read_text()
    assert 'href="tasks/liver/report.html"' in page and "bladder" in page
    print_results(several.metrics, several.path)
    assert "bladder" in capsys.readouterr().out


def test_a_run_in_which_no_task_has_cases_is_refused(tmp_path_factory, tmp_path):
    settings = small_settings(tmp_path_factory.getbasetemp()) | {"cohort.task": ["bladder", "kidney"]}
    with pytest.raises(UserError, match="None of the 2 tasks"):
        catchfm.run("lightgbm", settings, out=tmp_path)


def test_the_list_has_a_row_for_each_person_and_task(several, tmp_path):
    ranking = several.score(top=5)
    for task in ("lung", "liver"):
        own = catchfm.load(several.path / "tasks" / task).score(top=5).table
        assert ranking.table.filter(pc.field("task") == task).select(own.column_names) == own
    assert (ranking.table["risk_12m"].to_numpy() <= ranking.table["risk_24m"].to_numpy()).all()
    for _ in range(2):
        ranking.write(tmp_path / "list.csv")
    assert json.loads((tmp_path / "list.csv.json").read_text())["tasks"]["liver"]["flagged"] == 5


def test_a_stopped_run_goes_on_with_the_tasks_that_are_left(several, tmp_path):
    out = shutil.copytree(several.path, tmp_path / "run")
    (out / "metrics.json").unlink()
    shutil.rmtree(out / "tasks" / "liver")
    finished = (out / "tasks/lung/metrics.json").stat().st_mtime_ns
    again = catchfm.run(out / "config.yaml", out=out)
    assert again.metrics["tasks"]["liver"]["held_out"] == several.metrics["tasks"]["liver"]["held_out"]
    assert (out / "tasks/lung/metrics.json").stat().st_mtime_ns == finished


def test_evaluate_and_compare_go_task_by_task(several, tmp_path):
    again = several.evaluate(out=tmp_path / "again")
    assert again.metrics["tasks"]["liver"]["held_out"] == several.metrics["tasks"]["liver"]["held_out"]
    differences = catchfm.compare([several, again], out=tmp_path / "comparison")
    assert set(differences["task"].to_pylist()) == {"lung", "liver"}


def test_a_decoder_is_pretrained_once_for_all_tasks(tmp_path_factory, tmp_path):
    settings = small_settings(tmp_path_factory.getbasetemp()) | TASKS
    run = catchfm.run(None, settings | dict(each.split("=") for each in MODEL + STEPS), out=tmp_path)
    assert [path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("pretrained")] == ["pretrained"]
    for task in ("lung", "liver"):
        assert (
            SavedModel(tmp_path / "tasks" / task / "model").vocabulary.codes
            == SavedModel(tmp_path / "pretrained").vocabulary.codes
        )
        assert run.metrics["tasks"][task]["left_out_as_fitted_on"] == 0
