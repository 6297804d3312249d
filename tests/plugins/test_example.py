"""The plugin of examples/, installed as a package of its own."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from catchfm.config import load_config
from catchfm.pipeline import run
from examples.recency import test_recency as example

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "recency"


@pytest.fixture(scope="module", autouse=True)
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    offline = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    source = shutil.copytree(EXAMPLE, folder / "source")
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", folder / "site", source], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder / "site")
        yield
    sys.modules.pop("recency", None)


class TestContract(example.TestRecency):
    pass


def test_runs_to_a_report_with_its_own_key(planted, tmp_path):
    overrides = [*planted, *example.TestRecency.overrides, "model.half_life_days=90", "evaluation.resamples=10"]
    assert run(load_config(None, [*overrides, f"out={tmp_path}"]))["held_out"]["auroc"]["value"] > 0.95
    assert "half_life_days: 90" in (tmp_path / "config.yaml").read_text()


def test_is_short_and_is_what_the_docs_show():
    source = (EXAMPLE / "recency.py").read_text()
    assert len(source.splitlines()) < 40
    assert source in (ROOT / "docs" / "models.md").read_text()
