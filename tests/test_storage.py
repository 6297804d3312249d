import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from catchfm import storage


def filling(builds):
    def build(folder):
        builds.append(folder)
        time.sleep(0.05)
        (folder / "part").write_text("whole")

    return build


def test_concurrent_callers_share_one_private_build(tmp_path):
    builds = []
    with ThreadPoolExecutor(4) as pool:
        (path,) = set(pool.map(lambda _: storage.cached(tmp_path / "cache", "stage", 1, filling(builds)), range(4)))
    assert len(builds) == 1
    assert path.stat().st_mode & 0o077 == path.parent.stat().st_mode & 0o077 == 0
    assert storage.cached(tmp_path / "cache", "stage", 2, filling(builds)) != path


def test_a_killed_or_truncated_build_is_never_reused(tmp_path):
    killed = "import os, sys, pathlib; from catchfm.storage import cached; "
    killed += (
        "cached(pathlib.Path(sys.argv[1]), 'stage', 1, lambda to: ((to / 'half').touch(), os.kill(os.getpid(), 9)))"
    )
    assert subprocess.run([sys.executable, "-c", killed, tmp_path]).returncode == -9
    path = storage.cached(tmp_path, "stage", 1, filling([]))
    assert [file.name for file in path.glob("[!.]*")] == ["part"]
    (path / "part").write_text("who")
    assert (storage.cached(tmp_path, "stage", 1, filling([])) / "part").read_text() == "whole"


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


def test_writers_of_one_file_take_turns(tmp_path):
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


def test_leftovers_are_swept_but_not_live_work_or_other_programs_files(tmp_path):
    for name in (".killed.partial", ".killed.partial.lock", ".theirs.partial"):
        (tmp_path / name).touch()
    with storage.temporary(tmp_path) as live:
        storage.write_json(tmp_path / "file", 1)
        assert live.stat().st_mode & 0o777 == 0o700
    assert {file.name for file in tmp_path.iterdir()} == {"file", ".theirs.partial"}
