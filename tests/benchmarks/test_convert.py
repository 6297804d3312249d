"""`catchfm convert` as a whole process, from MEDS, gzipped CSV and NHIRD's fixed-width files.

CATCHFM_BENCH_EVENTS sets the size (10M by default). CATCHFM_BENCH_DATA names a folder that keeps the generated inputs.
"""

import gzip
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from catchfm import storage
from catchfm.sources.config import DataConfig
from catchfm.sources.convert import convert
from catchfm.sources.events import Events
from catchfm.sources.simulator.nhird import write_nhird
from catchfm.sources.simulator.population import simulate

EVENTS = int(float(os.environ.get("CATCHFM_BENCH_EVENTS", "10e6")))

# Linux starts a child's peak memory at its parent's, so a small process in between does the measuring.
MEASURED = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def write_csv(meds, out):
    """One gzipped file with text IDs, in which each batch of patients is in date order, as a billing export is."""
    schema = pa.schema([("subject_id", pa.string()), ("time", pa.date32()), ("code", pa.string())])
    with (
        storage.atomic(out, folder=True) as folder,
        gzip.open(folder / "events.csv.gz", "wb", compresslevel=1) as packed,
        pyarrow.csv.CSVWriter(packed, schema) as writer,
    ):
        for file in Events(meds).files:
            events = pq.read_table(file).sort_by("time").cast(schema)
            writer.write_table(events.set_column(0, "subject_id", pc.utf8_lpad(events["subject_id"], 10, "0")))


def generate(source, folder):
    sample = sum(len(chunk.events) for chunk in simulate(DataConfig(patients=2000)))
    data = DataConfig(patients=round(EVENTS * 2000 / sample))
    if not (folder / "meds").exists():
        convert(data, folder / "meds")
    if source == "table":
        write_csv(folder / "meds", folder / "table")
    if source == "nhird":
        write_nhird(data, folder / "nhird")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return Path(os.environ.get("CATCHFM_BENCH_DATA") or tmp_path_factory.mktemp("inputs")) / f"convert-{EVENTS}"


def gigabytes(folder):
    return round(sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e9, 3)


@pytest.mark.parametrize("source", ["meds", "table", "nhird"])
def test_convert(benchmark, inputs, tmp_path, source):
    path, out = inputs / source, tmp_path / "out"
    if not path.exists():
        generate(source, inputs)
    command = [sys.executable, "-m", "catchfm", "convert", f"data.source={source}", f"data.path={path}", f"out={out}"]

    def run():
        return int(subprocess.check_output([sys.executable, "-c", MEASURED, *command]).split()[-1])

    rounds = 3 if source == "meds" else 1
    peak = benchmark.pedantic(run, setup=lambda: shutil.rmtree(out, ignore_errors=True), rounds=rounds)

    events = Events(out).info["events"]
    sizes = {"input_gb": gigabytes(path), "output_gb": gigabytes(out)}
    benchmark.extra_info.update(events=events, peak_gb=round(peak / 1e9, 2), **sizes)
    print(benchmark.extra_info)
    assert events == pytest.approx(Events(inputs / "meds").info["events"], rel=0.001)
    assert peak < 4e9
