"""Whole processes, timed and weighed."""

import json
import subprocess
import sys
from pathlib import Path

CATCHFM = sys.executable, "-m", "catchfm"
# Linux starts a child's peak memory at its parent's, so a small process in between does the measuring.
_MEASURE = """
import json, os, resource, subprocess, sys, time
os.environ["THP_MEM_ALLOC_ENABLE"] = "1"  # the peers get the huge pages that catchfm's command asks for
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(json.dumps({"seconds": round(seconds, 2), "peak_gb": round(peak * 1024 / 1e9, 2)}))
"""


def measured(*command):
    """The seconds and peak memory of a command, and whatever it printed as JSON."""
    lines = subprocess.check_output(
        [sys.executable, "-c", _MEASURE, *map(str, command)], text=True, cwd=Path(__file__).parents[2]
    )
    return {
        key: value for line in lines.splitlines() if line.startswith('{"') for key, value in json.loads(line).items()
    }


def report(benchmark, **figures):
    benchmark.extra_info.update(figures)
    print("", benchmark.name, *(f"  {name}: {value}" for name, value in figures.items()), sep="\n")


def race(benchmark, cache, task, size, steps, first, *others):
    """Each of decoders.py's contenders, in a process of its own."""

    def run(name):
        return measured(sys.executable, "-m", "tests.benchmarks.decoders", task, name, size, steps, cache)

    report(benchmark, **{first: benchmark.pedantic(run, (first,), rounds=1)}, **{name: run(name) for name in others})
