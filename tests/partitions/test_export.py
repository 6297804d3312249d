"""Prepared data is copied to a machine that has neither the records nor DuckDB."""

import json
import shutil
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import catchfm
from catchfm.base import recipes
from catchfm.cli import app
from catchfm.config import load_config
from catchfm.errors import UserError
from catchfm.runs.prepare import prepare
from tests.partitions.extract import arguments, read
from tests.sources.servers import object_store
from tests.sources.test_buckets import Site

QUICK = {"model.rounds": 5, "evaluation.resamples": 5, "evaluation.places": 30}
WITHOUT_DUCKDB = "import sys; sys.modules['duckdb'] = None; from catchfm.cli import main; main()"


def export(keys, target):
    CliRunner().invoke(app, ["prepare", *arguments(keys), f"--export={target}"], catch_exceptions=False)


def opened(path, tmp_path, **keys):
    keys |= {"data.source": "prepared", "data.path": path, "data.cache": tmp_path / "cache"}
    return prepare(load_config(None, keys, with_model=False))


@pytest.fixture(scope="module")
def site(extract, tmp_path_factory):
    """Its keys, and its export."""
    folder = tmp_path_factory.mktemp("site")
    task = shutil.copyfile(recipes.locate("task", "any_cancer"), folder / "ours.yaml")
    keys = extract | {
        "data.cache": folder / "cache",
        "cohort.task": task,
        "cohort.max_age": 80,
        "data.end": "2013-06-30",
    }
    keys["evaluation.comparators.age"] = "oldest_first"
    export(keys | {"evaluation.places": 30, "out": folder / "prepared"}, folder / "export")
    return keys, folder / "export"


def test_a_copy_trains_to_the_same_scores_and_its_model_reads_raw_records(site, tmp_path):
    keys, exported = site
    expected = catchfm.run("lightgbm", keys | QUICK, out=tmp_path / "expected")
    shutil.copytree(exported, tmp_path / "copy")
    there = QUICK | {"data.source": "prepared", "data.path": "copy", "evaluation.comparators.age": "oldest_first"}
    command = sys.executable, "-c", WITHOUT_DUCKDB, "run", "--config=lightgbm", *arguments(there), "out=run"
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert "Writing" not in ended.stderr
    assert read(tmp_path / "run" / "scores.parquet") == read(expected.path / "scores.parquet")
    raw = {key: keys[key] for key in ("data.path", "data.people", "data.cache")}
    assert catchfm.load(tmp_path / "run").score(settings=raw).table == expected.score().table


def test_other_rules_are_built_from_its_events_or_refused_without_duckdb(site, tmp_path, monkeypatch):
    _, exported = site
    before = sorted(exported.rglob("*"))
    assert opened(exported, tmp_path).cohort.path.parent == exported
    assert opened(exported, tmp_path, **{"cohort.max_age": 70}).cohort.path.parent == tmp_path / "cache"
    assert sorted(exported.rglob("*")) == before
    with pytest.raises(UserError, match=r"data\.values cannot change"):
        opened(exported, tmp_path, **{"data.values": False})
    monkeypatch.setitem(sys.modules, "duckdb", None)
    monkeypatch.delitem(sys.modules, "catchfm.cohort.assemble")
    monkeypatch.delitem(sys.modules, "catchfm.cohort.database")
    monkeypatch.delitem(sys.modules, "catchfm.cohort.audit.attributes")
    with pytest.raises(UserError, match="DuckDB is not installed"):
        opened(exported, tmp_path, **{"cohort.max_age": 60})


def test_a_label_file_travels_too(site, tmp_path):
    keys, exported = site
    labels = shutil.copyfile(next(exported.glob("cohort-*/rows.parquet")), tmp_path / "mine.parquet")
    export(keys | {"cohort.labels": labels, "cohort.task": "null", "out": tmp_path / "out"}, tmp_path / "export")
    labels.unlink()
    cohorts = opened(tmp_path / "export", tmp_path).cohorts
    assert cohorts["mine"].path.parent == tmp_path / "export"


def change_a_byte(copy):
    file = next(copy.glob("shards-*/*.tar"))
    content = bytearray(file.read_bytes())
    content[2000] ^= 1
    file.write_bytes(content)


def raise_the_format(copy):
    manifest = json.loads((copy / "manifest.json").read_bytes())
    (copy / "manifest.json").write_text(json.dumps(manifest | {"format": 99}))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (change_a_byte, "damaged"),
        (lambda copy: next(copy.glob("events-*/data/*")).unlink(), "damaged"),
        (lambda copy: (next(copy.glob("events-*/data")) / "more.parquet").touch(), "damaged"),
        (lambda copy: (copy / "manifest.json").unlink(), "has no manifest"),
        (raise_the_format, "Upgrade catchfm"),
    ],
)
def test_a_copy_that_is_not_whole_is_refused(site, tmp_path, damage, message):
    copy = shutil.copytree(site[1], tmp_path / "copy")
    opened(copy, tmp_path)
    damage(copy)
    with pytest.raises(UserError, match=message):
        opened(copy, tmp_path)


def test_it_travels_through_an_object_store_and_replaces_nothing(site, tmp_path):
    keys, exported = site
    keys = keys | {"out": tmp_path / "out"}
    with object_store() as endpoint:
        store = Site("exports", endpoint)
        store.put({})
        export(keys, store.url())
        assert opened(store.url(), tmp_path).digest == opened(exported, tmp_path).digest
        for taken in store.url(), exported:
            with pytest.raises(UserError, match="empty"):
                export(keys, taken)
