"""Runs the command line in forks of a process that has imported everything, and makes things go wrong in them.

Every command is also held to what always holds: it uses no network, leaves nothing in the system's temp folder, and
prints neither a patient's ID nor a traceback.
"""

import gc
import json
import multiprocessing
import os
import re
import resource
import signal
import socket
import sys
import tempfile
from dataclasses import dataclass
from itertools import count
from multiprocessing import forkserver
from pathlib import Path
from unittest.mock import patch

import pyarrow.parquet as pq

from catchfm.testing.planted import FIRST_ID

PATIENT_ID = re.compile(rf"(?<![\d.]){FIRST_ID // 1000}\d\d\d\b")
TREES = "model.name=lightgbm", "model.rounds=5", "evaluation.resamples=5"
DECODER = (
    *("model.name=fm", "model.layers=1", "model.width=16", "model.heads=1", "model.context=32"),
    "model.forecast_records=2",
    *(f"{phase}.{key}" for phase in ("pretrain", "train") for key in ("max_steps=3", "batch_size=4", "eval_batches=1")),
    *("pretrain.checkpoint_seconds=0", "train.checkpoint_seconds=0", "evaluation.resamples=5"),
    "trainer.accelerator=cpu",
)
_PRELOADED = [
    *(f"catchfm.{name}" for name in ("cli", "studies.study", "evaluation.compare", "explain.reasons")),
    *(f"catchfm.{name}" for name in ("cohort.assemble", "cohort.scoring", "sources.tables.source")),
    *(f"catchfm.plugins.{name}" for name in ("fm", "lightgbm")),
    *("pytest", "torch._dynamo", "torch.distributed.fsdp", "matplotlib.backends.backend_svg", "pyarrow.acero"),
]
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(_PRELOADED)


@dataclass(frozen=True)
class Ended:
    status: int
    output: str
    writes: list[str]  # the files that it opened to write, renamed or deleted, in order

    def succeeded(self):
        assert self.status == 0, self.output
        return self

    def refusal(self):
        """The one line with which it failed."""
        assert self.status == 1, self.output
        assert self.output.splitlines()[-1].startswith("Error: "), self.output
        return self.output.splitlines()[-1]


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    """From now on, no file can grow past its first few bytes."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (16, 16))


class Command:
    """`fault` is called before the `write` with that number or text, or else before the command starts."""

    def __init__(self, *arguments, fault=None, write=None):
        with patch.dict(os.environ, OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1"):
            forkserver.ensure_running()
        self._temp = tempfile.TemporaryDirectory()
        self._output, theirs = _forks.Pipe(duplex=False)
        job = list(map(str, arguments)), self._temp.name, theirs, fault, write
        self._process = _forks.Process(target=_run, args=job)
        self._process.start()
        theirs.close()

    def wait(self):
        with self._temp as temp, self._output, open(self._output.fileno(), encoding="utf-8", closefd=False) as pipe:
            written = pipe.read()
            self._process.join()
            assert not [file for file in Path(temp).rglob("*") if file.is_file()]
        output = re.sub("\0.*\n", "", written)
        assert not PATIENT_ID.search(output), output
        assert "Traceback" not in output, output
        return Ended(self._process.exitcode, output, re.findall("\0(.*)\n", written))


def command(*arguments, **faults):
    return Command(*arguments, **faults).wait()


def results(run):
    """All that two runs of one command must share."""
    metrics = json.loads((run / "metrics.json").read_bytes())
    return metrics["held_out"], pq.ParquetFile(run / "scores.parquet").read().to_pydict()


def leftovers(folder):
    return [path for path in folder.rglob(".*") if ".partial" in path.name]


def _run(arguments, temp, output, fault, write):
    from catchfm.cli import main

    gc.freeze()
    for stream in (1, 2):
        os.dup2(output.fileno(), stream)
    os.environ["TMPDIR"] = tempfile.tempdir = temp
    sys.argv, sys.dont_write_bytecode, writes = ["catchfm", *arguments], True, count()

    def watch(event, details):
        looks_up = event in ("socket.getaddrinfo", "socket.gethostbyname")
        if looks_up or (event in ("socket.connect", "socket.sendto") and details[0].family != socket.AF_UNIX):
            os.write(2, b"It tried to use the network.")
            os._exit(70)  # before anything is sent, and past any handler
        opens = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR) and not isinstance(details[0], int)
        if opens or event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir"):
            os.write(2, f"\0{event} {details[0]}\n".encode())
            if write in f"{event} {details[0]}" if isinstance(write, str) else write == next(writes):
                fault()

    if fault and write is None:
        fault()
    sys.addaudithook(watch)
    main()
