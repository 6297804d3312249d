"""`catchfm prepare` with an empty cache: in one process, and on one and two Dask workers that each have one core.

CATCHFM_BENCH_CLUSTER_EVENTS sets the size (100M by default), which is cut into eight partitions.
"""

import os
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from catchfm.sources.events import Events
from tests.benchmarks.exports import export, patients_with
from tests.benchmarks.processes import CATCHFM, measured, report
from tests.partitions.clusters import cluster

EVENTS = int(float(os.environ.get("CATCHFM_BENCH_CLUSTER_EVENTS", "100e6")))
PARTITIONS = 8


def source_files(folder, source):
    folder.mkdir(parents=True, exist_ok=True)
    meds = export(patients_with(EVENTS), "meds", folder)
    if source == "table" and not (folder / source).exists():
        (folder / source).mkdir()
        schema = pa.schema([("subject_id", pa.string()), ("time", pa.date32()), ("code", pa.string())])
        for file in Events(meds).files:
            events = pq.read_table(file).sort_by("time").cast(schema)
            pyarrow.csv.write_csv(events, folder / source / f"{file.stem}.csv")
    return folder / source


@pytest.mark.parametrize("source", ["meds", "table"])
def test_two_workers_beside_one(benchmark, tmp_path, source):
    path = source_files(Path(os.environ.get("CATCHFM_BENCH_DATA") or tmp_path) / f"cluster-{EVENTS}", source)
    keys = f"data.source={source}", f"data.path={path}", f"data.partition_events={EVENTS // PARTITIONS}"
    command = *CATCHFM, "prepare", *keys, f"data.cache={tmp_path / 'run/cache'}", f"out={tmp_path / 'run/out'}"

    def on_workers(count):
        cores = sorted(os.sched_getaffinity(0))[:count]
        with cluster(tmp_path / f"dask-{count}", [(["taskset", "-c", core], []) for core in cores]) as dask:
            figures = measured(*dask.head.command(*command, f"data.scheduler={dask.scheduler}"))
        shutil.rmtree(tmp_path / "run")
        return figures["seconds"]

    one, two = on_workers(1), on_workers(2)
    alone = benchmark.pedantic(measured, command, rounds=1)
    shutil.rmtree(tmp_path / "run")
    report(benchmark, one_worker=one, two_workers=two, speed_up=round(one / two, 2), one_process=alone)
