"""Takes the simulator's population as a source."""

from collections.abc import Iterator
from contextlib import ExitStack

import pyarrow.parquet as pq

from catchfm.sources.config import DataConfig
from catchfm.sources.dataset import Dataset
from catchfm.sources.events import VALUE_COLUMNS
from catchfm.sources.rows import Rows, whole_patients
from catchfm.sources.simulator import labs
from catchfm.sources.simulator.population import descriptions, simulate


def read_simulated(data: DataConfig, dataset: Dataset) -> None:
    dataset.simulated = True
    dataset.write_events(whole_patients(_rows(data, dataset)))
    described = descriptions() | labs.DESCRIPTIONS
    dataset.codebook.annotate({"code": code, "description": text} for code, text in described.items())


def _rows(data: DataConfig, dataset: Dataset) -> Iterator[Rows]:
    with ExitStack() as stack:
        truth = None
        for chunk in simulate(data):
            if truth is None:
                truth = stack.enter_context(
                    pq.ParquetWriter(dataset.metadata / "true_risk.parquet", chunk.truth.schema)
                )
            truth.write_table(chunk.truth)
            for batch in chunk.events.to_batches():
                columns = {name: batch[name] for name in VALUE_COLUMNS if name in batch.schema.names}
                values = dataset.value_reader("values").read(columns) if columns and data.values else None
                yield Rows.of(batch["subject_id"], batch["time"], dataset.codebook.encode(batch["code"]), values=values)
