"""`catchfm prepare` as a whole process with an empty cache, from MEDS, gzipped CSV and NHIRD's fixed-width files.

CATCHFM_BENCH_EVENTS sets the size (10M by default). CATCHFM_BENCH_DATA names a folder that keeps the generated inputs.
CATCHFM_BENCH_PYHEALTH names a Python that has PyHealth 2, which needs 3.12.
"""

import gzip
import os
import shutil
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from catchfm.base import storage
from catchfm.sources.events import Events
from tests.benchmarks.exports import export, patients_with
from tests.benchmarks.processes import CATCHFM, measured, report

EVENTS = int(float(os.environ.get("CATCHFM_BENCH_EVENTS", "10e6")))
PEERS = Path(__file__).with_name("peers")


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
    data = patients_with(EVENTS)
    meds = export(data, "meds", folder)
    if source == "table":
        write_csv(meds, folder / "table")
    else:
        export(data, source, folder)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return Path(os.environ.get("CATCHFM_BENCH_DATA") or tmp_path_factory.mktemp("inputs")) / f"convert-{EVENTS}"


def gigabytes(folder):
    return round(sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e9, 3)


def source_files(inputs, source):
    if not (inputs / source).exists():
        generate(source, inputs)
    return inputs / source


def prepare(source, path, folder):
    shutil.rmtree(folder, ignore_errors=True)
    data = f"data.source={source}", f"data.path={path}", f"data.cache={folder / 'cache'}"
    return measured(*CATCHFM, "prepare", *data, f"out={folder / 'out'}")


@pytest.mark.parametrize("source", ["meds", "table", "nhird"])
def test_prepare(benchmark, inputs, tmp_path, source):
    path = source_files(inputs, source)
    figures = benchmark.pedantic(prepare, (source, path, tmp_path), rounds=1)
    events = Events(next(tmp_path.glob("cache/events-*"))).info["events"]
    report(benchmark, **figures, events=events, input_gb=gigabytes(path), cache_gb=gigabytes(tmp_path / "cache"))
    shutil.rmtree(tmp_path)
    assert events == pytest.approx(Events(inputs / "meds").info["events"], rel=0.001)
    assert figures["peak_gb"] < 4


def test_beside_the_peers(benchmark, inputs, tmp_path):
    """catchfm and DuckDB take turns, and each one's middle run of five counts."""
    path = source_files(inputs, "meds")

    def turn():
        return prepare("meds", path, tmp_path / "ours"), measured(sys.executable, PEERS / "duckdb_queries.py", path)

    turns = benchmark.pedantic(lambda: [turn() for _ in range(5)], rounds=1)
    ours, plain = (sorted(runs, key=lambda run: run["seconds"])[2] for runs in zip(*turns, strict=True))
    python = os.environ.get("CATCHFM_BENCH_PYHEALTH")
    pyhealth = measured(python, PEERS / "pyhealth_task.py", path, tmp_path) if python else "not run"
    report(benchmark, catchfm=ours, duckdb=plain, pyhealth=pyhealth)
