import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from catchfm.errors import UserError
from catchfm.sources.config import DataConfig
from catchfm.sources.convert import convert, load_events
from catchfm.sources.dataset import Dataset
from tests.sources.reading import listed, write


@pytest.fixture
def data(tmp_path):
    write(tmp_path, {"a.csv": "subject_id,time,code\n1,2010-01-01,1629\n"})
    return DataConfig(source="table", path=str(tmp_path), cache=str(tmp_path / "cache"))


def in_new_process(data, before="", after=""):
    script = f"""
import os, sys
from catchfm.sources.config import *
from catchfm.sources.convert import *
from catchfm.sources.simulator.config import *
{before}
load_events({data!r})
{after}
"""
    return subprocess.run([sys.executable, "-c", script], capture_output=True).returncode


def test_the_cache_follows_the_input_and_the_settings_that_matter(data, tmp_path):
    first = load_events(data)
    assert load_events(replace(data, end="2010-06-30", memory_gb=1, seed=5)) == first
    assert in_new_process(data, after="sys.exit('duckdb' in sys.modules)") == 0
    assert listed(load_events(replace(data, system="ICD9CM"))) == {"1": ["2010-01-01 ICD9CM/162.9"]}
    write(tmp_path, {"a.csv": "subject_id,time,code\n1,2010-01-01,1570\n"})
    assert listed(load_events(data)) == {"1": ["2010-01-01 1570"]}


def test_the_cache_follows_content_and_not_place_or_time(data, tmp_path, tmp_path_factory):
    first, file, copy = load_events(data), tmp_path / "a.csv", tmp_path_factory.mktemp("copy")
    shutil.copyfile(file, copy / "a.csv")
    assert load_events(replace(data, path=str(copy))) == first
    before = file.stat()
    file.write_text(file.read_text().replace("1629", "1570"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert listed(load_events(data)) == {"1": ["2010-01-01 1570"]}


def test_a_file_that_changes_while_it_is_read_is_not_cached(data, tmp_path, monkeypatch):
    finish = Dataset.finish
    monkeypatch.setattr(Dataset, "finish", lambda self: (finish(self), (tmp_path / "a.csv").write_text("new")))
    with pytest.raises(UserError, match="changed while it was read"):
        load_events(data)
    assert not list((tmp_path / "cache").iterdir())


def test_sparks_leftovers_are_no_input(data, tmp_path):
    first = load_events(data)
    (tmp_path / "_temporary").mkdir()
    for name in ("_temporary/b.csv", "_SUCCESS", "_committed_123", "b.csv._COPYING_"):
        (tmp_path / name).write_text("subject_id,time,code\n2,2010-01-01,1570\n")
    assert load_events(data) == first
    write(tmp_path, {"_b.csv": "subject_id,time,code\n2,2010-01-01,1570\n"})
    assert listed(load_events(data)).keys() == {"1", "2"}


def test_of_two_conversions_that_flock_does_not_keep_apart_the_second_is_refused(data, tmp_path_factory, monkeypatch):
    out = tmp_path_factory.mktemp("out")
    monkeypatch.setattr("fcntl.flock", lambda *_: None)
    with ThreadPoolExecutor() as pool:
        both = [pool.submit(convert, data, out / "events") for _ in range(2)]
    first, second = sorted(both, key=lambda each: bool(each.exception()))
    assert listed(first.result()) == {"1": ["2010-01-01 1629"]}
    assert "not an empty folder" in str(second.exception())
    assert [path.name for path in out.iterdir()] == ["events"]


def test_the_cache_follows_the_name_of_a_link(data, tmp_path):
    recipe = "extends: table\ntables: {table: {from_name: {kind: '^[a-z]+'}, codes: [{columns: [code], code: kind}]}}"
    write(tmp_path, {"recipe.yaml": recipe})
    (links := tmp_path / "links").mkdir()
    (links / "first.csv").symlink_to(tmp_path / "a.csv")
    data = replace(data, source=str(tmp_path / "recipe.yaml"), path=str(links))
    assert listed(load_events(data)) == {"1": ["2010-01-01 first"]}
    (links / "first.csv").rename(links / "second.csv")
    assert listed(load_events(data)) == {"1": ["2010-01-01 second"]}


def test_a_killed_conversion_is_redone_once_by_concurrent_callers(data, tmp_path):
    assert in_new_process(data, before="Dataset.finish = lambda self: os._exit(9)") == 9
    assert not list((tmp_path / "cache").glob("events-*"))
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(load_events, [data, data])
    assert first == second and listed(first) == {"1": ["2010-01-01 1629"]}
    assert not list((tmp_path / "cache").glob("*.partial"))
    assert os.name == "nt" or first.path.stat().st_mode & 0o077 == 0


def test_convert_never_replaces_what_is_there(data, tmp_path):
    with pytest.raises(UserError, match="not an empty folder"):
        convert(data, tmp_path)
    assert (tmp_path / "a.csv").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"path": None}, "needs data.path"),
        ({"path": "nowhere"}, "does not exist"),
        ({"source": "simulated"}, "name the source"),
        ({"source": "nhrid"}, "Did you mean 'nhird'"),
        ({"columns": {"subject": "ID"}}, "Did you mean 'subject_id'"),
        ({"columns": {"time": "dischraged"}}, "no column dischraged"),
        ({"encoding": "big-five"}, "not an encoding"),
        ({"atc_table": "nowhere.csv"}, "cannot be opened"),
        ({"outcomes_from": "spring"}, "must be a date"),
    ],
)
def test_a_wrong_setting_is_named(data, change, message):
    with pytest.raises(UserError, match=message):
        load_events(replace(data, **change))
