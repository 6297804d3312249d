"""The commands, as whole processes."""

import errno
import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from catchfm import __version__
from catchfm.base import outputs
from catchfm.cli import app_with_tools
from catchfm.errors import FULL_DISK, UserError

SMALL = "data.patients=600", "data.simulator.incidence_scale=4", "data.simulator.visit_rate=0.3"


def command(folder, *arguments, name="catchfm"):
    """The finished process, and the top-level modules that it imported."""
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    program = Path(sys.executable).with_name(name)
    done = subprocess.run([program, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    lines = done.stderr.splitlines()
    done.stderr = "\n".join(line for line in lines if not line.startswith("import time:"))
    return done, {line.split("|")[-1].strip().split(".")[0] for line in lines if line.startswith("import time:")}


def test_help_and_list_load_nothing_heavy(tmp_path):
    for argument, expected in [("--help", "scaling_laws"), ("list", "fm_2.4b")]:
        done, modules = command(tmp_path, argument)
        assert expected in done.stdout
        assert not modules & {"torch", "duckdb", "pyarrow", "numpy"}


def test_help_cuts_no_summary_short_and_the_version_is_told():
    listing = CliRunner().invoke(app_with_tools(), ["-h"]).stdout.partition("Commands:")[2]
    assert "sparse_features" in listing
    assert "..." not in listing
    assert CliRunner().invoke(app_with_tools(), ["--version"]).stdout == f"catchfm {__version__}\n"


def test_out_may_be_an_option_as_well_as_a_key(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, written in {"convert": "metadata/codes.parquet", "prepare": "cohort.parquet"}.items():
        CliRunner().invoke(app_with_tools(), [name, *SMALL, "--out", name], catch_exceptions=False)
        assert (tmp_path / name / written).exists()


def test_a_mistake_gets_one_sentence(tmp_path):
    done, _ = command(tmp_path, "prepare", "cohort.tsk=lung")
    assert (done.returncode, done.stderr) == (1, "Error: Unknown key 'cohort.tsk'. Did you mean 'cohort.task'?")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (["model.name=fmm"], "Did you mean 'fm'"),
        (["data.source=table", "data.path=claims.csv"], "cannot be read as dates, the first on line 3"),
    ],
)
def test_run_names_a_mistake_before_it_loads_torch(tmp_path, mistake, message):
    (tmp_path / "claims.csv").write_text("subject_id,time,code\n1,2015-01-31,A\n1,2015-02-31,A\n")
    done, modules = command(tmp_path, "run", "--config", "fm_tiny", *mistake)
    assert message in done.stderr
    assert "torch" not in modules


@pytest.mark.parametrize(
    "arguments",
    [
        "run --config lightgbm --out",
        "convert --out",
        "prepare --out",
        "prepare --export",
        "score . --out",
        "evaluate . --out",
        "compare . . --out",
        "attribute . --out",
        "sparse_features . --out",
        "export . --embeddings",
        "export . --hugging-face",
        "few_shot . --out",
        "map_codes . --out",
        "study --config lightgbm --out",
        "scaling_laws --flops 1e9 --out",
    ],
)
def test_every_command_checks_its_out_before_the_work(tmp_path, monkeypatch, arguments):
    def read_only(dir, **_):
        if dir.name == "read-only":
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return io.BytesIO()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(outputs, "TemporaryFile", read_only)  # permissions would not stop root
    (tmp_path / "model.json").touch()
    (tmp_path / "read-only").mkdir()
    for out, message in {"read-only/new/out": "Read-only file system", "model.json/out": "is a file"}.items():
        with pytest.raises(UserError, match=message):
            CliRunner().invoke(app_with_tools(), [*arguments.split(), out], catch_exceptions=False)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["model.json", "read-only"]


def test_a_refusal_at_the_start_of_a_long_file_ends_the_process_cleanly(tmp_path):
    with zipfile.ZipFile(tmp_path / "claims.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(
            "a.csv", "subject_id,time,code\n1,2\n" + "".join(f"{n},20150131,A\n" for n in range(9999)) * 400
        )
    done, _ = command(tmp_path, "run", "--config", "fm_tiny", "data.source=table", "data.path=claims.zip")
    assert (done.returncode, done.stderr.count("\n")) == (1, 0)
    assert "Line 2 of claims.zip/a.csv has 2 fields" in done.stderr


def test_a_full_disk_gets_one_sentence_and_leaves_no_dataset(tmp_path):
    limited = ["sh", "-c", 'ulimit -f 40; exec "$@"', "sh", sys.executable, "-B", "-m", "catchfm"]
    done = subprocess.run([*limited, "convert", *SMALL, "out=meds"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, f"Error: {FULL_DISK}")
    assert list(tmp_path.iterdir()) == []


def test_from_a_source_to_a_report_in_a_folder_with_an_awkward_name(tmp_path):
    folder = tmp_path / "健保 o'clock [1]"
    folder.mkdir()
    done, modules = command(folder, "convert", *SMALL, f"out={folder / 'meds'}")
    assert done.returncode == 0, done.stderr
    assert "torch._C" not in modules

    data = "data.source=meds", f"data.path={folder / 'meds'}", f"data.cache={folder / 'cache'}", f"out={folder / 'run'}"
    done, modules = command(folder, "prepare", *data)
    assert done.returncode == 0, done.stderr
    assert "torch._C" not in modules
    cohort = pq.ParquetFile(folder / "run" / "cohort.parquet").read()
    assert set(cohort["split"].to_pylist()) == {"train", "tuning", "held_out"}

    steps = "pretrain.max_steps=2", "pretrain.eval_batches=1", "train.max_steps=2", "model.context=32"
    done, modules = command(folder, "run", "--config", "configs/fm_tiny.yaml", *data, *steps, name="lightning")
    assert done.returncode == 0, done.stderr
    assert not modules & {"duckdb", "lightgbm", "xgboost"}
    assert str(folder / "run" / "report.html") in done.stdout
    assert "Warning" not in done.stderr
    metrics = json.loads((folder / "run" / "metrics.json").read_text())
    assert (
        metrics["held_out"]["auroc"]["low"]
        < metrics["held_out"]["auroc"]["value"]
        < metrics["held_out"]["auroc"]["high"]
    )
    held_out = cohort["split"].to_pylist().count("held_out") - metrics["counts"]["censored"]
    assert pq.ParquetFile(folder / "run" / "predictions.parquet").metadata.num_rows == held_out
