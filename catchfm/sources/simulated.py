"""Takes the simulator's population as a source."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from catchfm.base.partitions import Work
from catchfm.sources.config import DataConfig
from catchfm.sources.dataset import Dataset
from catchfm.sources.encoder import Encoder
from catchfm.sources.events import VALUE_COLUMNS
from catchfm.sources.rows import Rows
from catchfm.sources.simulator import labs
from catchfm.sources.simulator.population import descriptions, simulate


def read_simulated(data: DataConfig, dataset: Dataset, work: Work) -> None:
    dataset.simulated = True
    truth = work.folder / "true_risk.parquet"
    dataset.written = dataset.partitioner(work).in_order(partial(_rows, truth), [data])
    shutil.copyfile(truth, dataset.metadata / truth.name)
    described = descriptions() | labs.DESCRIPTIONS
    dataset.codebook.annotate({"code": code, "description": text} for code, text in described.items())


def _rows(truth_file: Path, data: DataConfig, encoder: Encoder) -> Iterator[Rows]:
    with ExitStack() as stack:
        truth = None
        for chunk in simulate(data):
            if truth is None:
                truth = stack.enter_context(pq.ParquetWriter(truth_file, chunk.truth.schema))
            truth.write_table(chunk.truth)
            for batch in chunk.events.to_batches():
                columns = {name: batch[name] for name in VALUE_COLUMNS if name in batch.schema.names}
                values = encoder.value_reader("values").read(columns) if columns and data.values else None
                yield Rows.of(batch["subject_id"], batch["time"], encoder.codebook.encode(batch["code"]), values=values)
