import os
import platform
import re
import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from catchfm.base import digests, entries, storage


def filling(builds):
    def build(folder):
        builds.append(folder)
        time.sleep(0.05)
        (folder / "part").write_text("whole")

    return build


def test_concurrent_callers_share_one_private_build(tmp_path):
    builds = []
    with ThreadPoolExecutor(4) as pool:
        (path,) = set(pool.map(lambda _: entries.cached(tmp_path / "cache", "stage", 1, filling(builds)), range(4)))
    assert len(builds) == 1
    assert path.stat().st_mode & 0o077 == path.parent.stat().st_mode & 0o077 == 0
    assert entries.cached(tmp_path / "cache", "stage", 2, filling(builds)) != path


def test_a_killed_or_truncated_build_is_never_reused(tmp_path):
    killed = "import os, sys, pathlib; from catchfm.base.entries import cached; "
    killed += (
        "cached(pathlib.Path(sys.argv[1]), 'stage', 1, lambda to: ((to / 'half').touch(), os.kill(os.getpid(), 9)))"
    )
    assert subprocess.run([sys.executable, "-c", killed, tmp_path]).returncode == -9
    path = entries.cached(tmp_path, "stage", 1, filling([]))
    assert [file.name for file in path.glob("[!.]*")] == ["part"]
    (path / "part").write_text("who")
    assert (entries.cached(tmp_path, "stage", 1, filling([])) / "part").read_text() == "whole"


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError), storage.atomic(tmp_path / "file") as partial:
        partial.write_text("ne")
        raise OSError("No space left on device")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"file": "old"}


def test_an_array_that_does_not_fit_on_the_disk_is_an_error(tmp_path):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="too large"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (200, before[1]))
            storage.write_array(tmp_path / "array.npy", np.arange(50))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
    storage.write_array(tmp_path / "array.npy", np.arange(50))
    assert np.load(tmp_path / "array.npy").tolist() == list(range(50))


def test_writers_of_one_file_never_mix(tmp_path):
    def write(letter):
        with storage.atomic(tmp_path / "file") as partial:
            for _ in range(3):
                with partial.open("a") as file:
                    file.write(letter)
                time.sleep(0.01)
        return (tmp_path / "file").read_text()

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(write, "abc")) <= {"aaa", "bbb", "ccc"}
    assert [file.name for file in tmp_path.iterdir()] == ["file"]


@pytest.fixture
def no_locks(monkeypatch):
    """As between two nodes on GPFS, where each gets the lock."""
    monkeypatch.setattr("fcntl.flock", lambda *_: None)


def test_one_process_builds_though_flock_keeps_nobody_out(tmp_path, no_locks):
    builds = []
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: entries.cached(tmp_path, "stage", 1, filling(builds)), range(4)))) == 1
    assert len(builds) == 1
    assert not list(tmp_path.glob(".*"))


def test_the_turn_of_a_dead_process_on_another_node_runs_out(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "LEASE_SECONDS", 0.3)
    with storage.taking_turns(tmp_path / entries.entry_name("stage", 1)):
        (lock,) = tmp_path.iterdir()
        left = re.sub("host=.*", "host=elsewhere", lock.read_text())
    lock.write_text(left)
    assert (entries.cached(tmp_path, "stage", 1, filling([])) / "part").exists()


def test_only_a_change_of_code_changes_its_digest(tmp_path):
    def digest(python, recipe="a: 1"):
        (tmp_path / "code.py").write_text(python)
        (tmp_path / "recipe.yaml").write_text(recipe)
        return digests.code_digest(tmp_path)

    code = 'def f():\n    return "#a", """b # c"""\n'
    commented = '"""It\'s new."""\n\n# one\ndef f():\n    """Two."""\n    return "#a", """b # c"""  # it\'s "three"\n'
    assert digest(code) == digest(commented, "# one\na: 1  # two")
    changed = [digest(code.replace(letter, "x")) for letter in "abcf"]
    assert len({digest(code), digest(code, "a: 2"), *changed}) == 6


def test_work_is_swept_only_when_its_owner_is_dead_or_it_is_very_old(tmp_path, no_locks):
    def killed_on(host):
        script = f"""
import os, pathlib, platform, sys
from catchfm.base import storage
platform.node = lambda: {host!r}
with storage.temporary(pathlib.Path(sys.argv[1])) as folder:
    (folder / "part").touch()
    print(folder, end="", flush=True)
    os._exit(9)
"""
        return Path(subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True).stdout)

    def age(*paths):
        for path in paths:
            os.utime(path, (0, 0))
        storage.write_json(tmp_path / "file", 1)

    (theirs := tmp_path / ".theirs.partial").touch()
    with storage.temporary(tmp_path) as live:
        elsewhere, here = killed_on("another node"), killed_on(platform.node())
        assert here.exists()
        age(elsewhere, theirs)
        assert set(tmp_path.glob(".*")) == {live, elsewhere, theirs}
        assert live.stat().st_mode & 0o777 == 0o700
    age(elsewhere / "part")
    assert set(tmp_path.glob(".*")) == {theirs}


def test_a_digest_follows_every_byte(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "_PIECE_BYTES", 8)
    monkeypatch.setattr(digests, "_BLOCK_BYTES", 4)
    contents = [b"0" * at + b"1" + b"0" * (16 - at) for at in range(17)] + [b"0" * size for size in range(18)]
    found = set()
    for content in contents:
        (tmp_path / "file").write_bytes(content)
        found.add(digests.content_digest(tmp_path, [tmp_path / "file"]))
    assert len(found) == len(contents)
