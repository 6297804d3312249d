import shutil
import subprocess
import sys
from datetime import date, datetime

import pytest
from typer.testing import CliRunner

import catchfm
from catchfm.cli import app
from catchfm.config import load_config
from tests.small_runs import small_settings, trained


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(tmp_path_factory.getbasetemp())


def test_importing_loads_nothing_heavy():
    code = "import sys, catchfm; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "catchfm.api" in loaded
    assert not {"numpy", "pyarrow", "torch", "omegaconf", "duckdb", "rich"} & set(loaded)


def test_settings_are_the_command_line_s_keys(tmp_path):
    typed = load_config("lightgbm", ["data.patients=9", f"data.cache={tmp_path}", "data.end=2012-12-31", "out=a"])
    given = {"data.patients": 9, "data": {"cache": tmp_path, "end": date(2012, 12, 31)}, "out": "a"}
    assert load_config("lightgbm", given) == typed
    with pytest.raises(catchfm.UserError, match=r"data\.patients"):
        catchfm.run("lightgbm", {"data.patient": 9})


def test_a_finished_run_is_only_read(run):
    written = (run.path / "model" / "model.json").stat().st_mtime_ns
    assert catchfm.run(run.path / "config.yaml").metrics == catchfm.load(str(run.path)).metrics == run.metrics
    assert (run.path / "model" / "model.json").stat().st_mtime_ns == written


def test_a_comparison_is_a_table_of_differences_from_the_first_run(run, tmp_path):
    first = shutil.copytree(run.path, tmp_path / "007")
    floor = catchfm.run("demographics", small_settings(run.path.parent), out=tmp_path / "008")
    assert catchfm.load(floor) == catchfm.Run(tmp_path / "008")
    lines = catchfm.compare([str(first), floor], out=tmp_path / "both").to_pylist()
    aurocs = [each.metrics["held_out"]["auroc"]["value"] for each in (run, floor)]
    assert [(line["run"], line["value"], line["difference"]) for line in lines if line["metric"] == "auroc"] == [
        ("007", pytest.approx(aurocs[0]), None),
        ("008", pytest.approx(aurocs[1]), pytest.approx(aurocs[1] - aurocs[0])),
    ]
    assert (tmp_path / "both" / "compare.html").exists()


def test_a_folder_with_no_model_is_refused(tmp_path):
    with pytest.raises(catchfm.UserError, match="holds no model"):
        catchfm.load(tmp_path)


def test_the_command_writes_the_list_that_python_gives(run, tmp_path):
    run.score(datetime(2013, 12, 31, 9), top=3).write(str(tmp_path / "python.csv"))
    arguments = ["score", str(run.path), "--as-of", "2013-12-31", "--top", "3", "--out", str(tmp_path / "command.csv")]
    assert "and flagged 3" in CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    assert (tmp_path / "command.csv").read_bytes() == (tmp_path / "python.csv").read_bytes()
