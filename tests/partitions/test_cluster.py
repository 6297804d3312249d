"""Workers on two hosts give what one process gives, though one of them is killed."""

import subprocess
import sys

import pytest

import catchfm
from catchfm.base import cluster as jobs
from catchfm.errors import UserError
from tests.partitions.clusters import cluster
from tests.partitions.extract import ID_PREFIX, arguments

DIES_MIDWAY = """
import itertools, os
from catchfm.base import storage
seal, calls = storage.seal, itertools.count()
storage.seal = lambda *given: os.kill(os.getpid(), 9) if next(calls) == 1 else seal(*given)
"""


def contents(cache, stage, pattern):
    (entry,) = cache.glob(f"{stage}-*")
    return {file.relative_to(entry): file.read_bytes() for file in entry.rglob(pattern)}


def test_two_hosts_give_the_cohort_the_shards_and_the_list_of_one_process(extract, tmp_path):
    keys = extract | {"data.partition_events": 20_000}
    here, there = tmp_path / "here", tmp_path / "there"
    run = catchfm.run(
        "lightgbm", keys | {"data.cache": here, "model.rounds": 5, "evaluation.resamples": 5}, out=here / "run"
    )
    run.score(top=20).write(tmp_path / "here.csv")
    (tmp_path / "dies.py").write_text(DIES_MIDWAY)
    (tmp_path / "bad.csv").write_text(f"subject_id,time,code\n{ID_PREFIX}1,sometime,1629\n")

    with cluster(tmp_path / "dask", [([], [f"--preload={tmp_path / 'dies.py'}"]), ([], [])]) as dask:

        def command(*given):
            own = "data.cache=there", f"data.scheduler={dask.scheduler}"
            line = dask.head.command(sys.executable, "-m", "catchfm", *given, *own)
            return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)

        for given in ("prepare", *arguments(keys), "out=prepared"), ("score", run.path, "--top=20", "--out=there.csv"):
            ended = command(*given)
            assert ended.returncode == 0, ended.stderr
        refused = command("prepare", "data.source=table", "data.path=bad.csv")

    assert refused.stderr.splitlines()[-1].startswith("Error: Column time of")
    for stage, pattern in ("events", "data/*"), ("cohort", "rows.parquet"), ("shards", "[!.]*.*"):
        assert contents(there, stage, pattern) == contents(here, stage, pattern) != {}
    assert (tmp_path / "there.csv").read_bytes() == (tmp_path / "here.csv").read_bytes()
    log = dask.log.read_text()
    assert "Removing worker" in log or "Remove worker" in log
    assert ID_PREFIX not in log and "Column time" not in log
    assert not [path for path in there.iterdir() if path.name.startswith((".", "unfinished"))]


def test_a_scheduler_that_does_not_answer_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "_CONNECT_SECONDS", 0.2)
    with pytest.raises(UserError, match="No Dask scheduler answers"):
        jobs.run_on_workers("inproc://nowhere/1/1", print, [()], tmp_path, print)


def test_a_worker_says_what_it_lacks(tmp_path):
    (tmp_path / "job").touch()
    assert "cannot see" in jobs._run_job(str(tmp_path / "a" / "b" / "0"), jobs._own_code())
    assert "another version" in jobs._run_job(str(tmp_path / "job"), "older")
