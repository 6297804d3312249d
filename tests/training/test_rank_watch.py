"""What becomes of the other ranks when one is killed. They stand in for training, which would take torch to start."""

import subprocess
import sys

import pytest

from catchfm.base.rank_watch import LOST_RANK, is_lost_rank

RANKS = """
import os, signal, subprocess, sys, time
from catchfm.base.rank_watch import watch_children, watch_parent

watch_parent()
rank = os.environ.get("LOCAL_RANK", "0")
if rank == "0":
    watch_children([subprocess.Popen([sys.executable, *sys.argv], env=os.environ | {"LOCAL_RANK": r}) for r in "12"])
if rank == sys.argv[1]:
    os.kill(os.getpid(), signal.SIGKILL)
time.sleep(60)
print("still waiting")
"""


@pytest.mark.parametrize(("killed", "status", "said"), [("0", -9, ""), ("2", 1, f"\nError: {LOST_RANK}\n")])
def test_no_rank_outlives_one_that_is_killed(tmp_path, killed, status, said):
    (script := tmp_path / "ranks.py").write_text(RANKS)
    # The pipes close only when every rank has ended.
    done = subprocess.run([sys.executable, script, killed], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (status, "", said)


def test_only_a_broken_collective_is_taken_for_a_lost_rank(monkeypatch):
    broken = RuntimeError("[gloo/transport/tcp/pair.cc:547] Connection closed by peer [127.0.0.1]:4242")
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    assert not is_lost_rank(broken)
    monkeypatch.setenv("LOCAL_RANK", "0")
    assert is_lost_rank(broken)
    assert not is_lost_rank(RuntimeError("mat1 and mat2 shapes cannot be multiplied"))
