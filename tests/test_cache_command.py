import os
import shutil
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from catchfm.base import cache, entries
from catchfm.cli import app_with_tools
from catchfm.runs.folder import RunFolder
from catchfm.sources.config import DataConfig
from catchfm.sources.convert import load_events


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


def entry(folder, key, stage="events", source=""):
    return entries.cached(folder, stage, key, lambda to: (to / "rows").write_bytes(bytes(300_000)), source)


def end_this_process(folder):
    for mark in folder.glob("*/.uses/process-*"):
        mark.unlink()


def pruned(folder):
    return [each.path for each in cache.prune(folder)]


def test_the_command_lists_each_entry_and_prunes_what_no_run_uses(folder, tmp_path):
    with RunFolder(tmp_path / "run").claimed():
        events = entry(folder, 1, source="omop /data/may")
        shards = entry(folder, [events.name], "shards")
    old = entry(folder, 2, source="omop /data/april")
    end_this_process(folder)

    def lines(*options):
        output = CliRunner().invoke(app_with_tools(), ["cache", f"data.cache={folder}", *options]).output
        return {line.split()[0]: line.split()[1:] for line in output.splitlines()}

    listed = lines()
    assert listed[shards.name][:2] == ["0.3", "MB"]
    assert listed[shards.name][4:] == ["omop", "/data/may", str(tmp_path / "run")]
    assert listed[old.name][4:] == ["omop", "/data/april", "-"]
    assert lines("--prune")["Deleted"] == ["1", "entry", "(0.3", "MB)."]
    assert set(folder.iterdir()) == {events, shards}
    shutil.rmtree(tmp_path / "run")
    assert set(pruned(folder)) == {events, shards}


def test_a_folder_that_is_prepared_again_lets_go_of_its_earlier_entries(folder, tmp_path):
    made = []
    for key in (1, 2):
        with RunFolder(tmp_path / "run").claimed():
            made.append(entry(folder, key))
    end_this_process(folder)
    assert pruned(folder) == made[:1]


def test_an_entry_is_kept_while_a_process_that_opened_it_lives(folder):
    path = entry(folder, 1)
    end_this_process(folder)
    script = f"""
from catchfm.base.entries import cached
from catchfm.base.storage import Path
print(cached(Path({str(folder)!r}), "events", 1, None), flush=True)
input()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        reader.stdout.readline()
        assert pruned(folder) == []
        reader.kill()
    elsewhere = path / ".uses" / "process-00000000-1"
    elsewhere.touch()
    assert pruned(folder) == []
    os.utime(elsewhere, (0, 0))
    assert pruned(folder) == [path]


def test_nothing_else_in_the_folder_is_touched(folder, tmp_path):
    linked = entry(tmp_path / "other", 1)
    end_this_process(tmp_path / "other")
    (folder / "events-0123456789abcdef").mkdir(parents=True)
    (folder / "my-notes").write_text("mine")
    (folder / linked.name).symlink_to(linked)
    shutil.copytree(linked, folder / f"{linked.name}-kept")
    assert pruned(folder) == pruned(tmp_path / "nowhere") == []
    assert len(list(folder.iterdir())) == 4


def test_new_events_mention_the_unused_ones(folder, tmp_path, capsys):
    file = tmp_path / "a.csv"
    for code in ("1629", "1570"):
        file.write_text(f"subject_id,time,code\n1,2010-01-01,{code}\n")
        load_events(DataConfig(source="table", path=str(file), cache=str(folder)))
        end_this_process(folder)
    assert capsys.readouterr().err.count("that no run uses") == 1
    assert [each.source for each in cache.held(folder)] == [f"table {file}"] * 2
