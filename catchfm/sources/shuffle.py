"""Groups rows in any order by patient, in time that is linear and memory that hardly grows.

The rows go to disk in runs, each ordered by a hash of the patient, and come back a range of hashes at a time. They
are then sorted by patient, time and the code's text, so that the order in which they came leaves no trace.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from catchfm.base.storage import write_array
from catchfm.sources.encoder import Renumbering
from catchfm.sources.rows import BATCH_ROWS, Rows, require_few_events, run_starts

_BUCKET_BITS = 12
_BUCKETS = 1 << _BUCKET_BITS
_ROWS = "rows"
_STARTS = "starts.npy"  # for each run, the row at which each of its buckets starts


class Run(NamedTuple):
    offset: int  # in bytes
    layout: np.dtype


class Batch(NamedTuple):
    """Some buckets, and how many rows they hold."""

    first: int
    end: int
    size: int


@dataclass(frozen=True)
class Spill:
    """The rows that one job put in its folder."""

    folder: Path
    runs: list[Run]

    def renumber(self, renumbering: Renumbering) -> None:
        """Say what the job's own numbers are to be read as."""
        for name, numbers in renumbering.items():
            write_array(self.folder / f"{name}.npy", numbers)

    @property
    def starts(self) -> np.ndarray:
        return np.load(self.folder / _STARTS, mmap_mode="r")

    def read(self, batch: Batch) -> Iterator[Rows]:
        files = {name: self.folder / f"{name}.npy" for run in self.runs for name in run.layout.names or ()}
        numbers = {name: np.load(file) for name, file in files.items() if file.exists()}
        with (self.folder / _ROWS).open("rb") as file:
            for run, (first, end) in zip(self.runs, self.starts[:, [batch.first, batch.end]].tolist(), strict=True):
                file.seek(run.offset + first * run.layout.itemsize)
                piece = np.frombuffer(file.read((end - first) * run.layout.itemsize), run.layout)
                columns = {name: piece[name] for name in run.layout.names or ()}
                yield Rows.of_columns(
                    columns | {name: numbers[name][columns[name]] for name in numbers.keys() & columns}
                )


def spill(stream: Iterable[Rows], folder: Path) -> list[Run]:
    runs = []
    starts = []
    with (folder / _ROWS).open("wb") as file:
        for rows in _at_least(2 * BATCH_ROWS, stream):
            mixed = rows.subject.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
            bucket = (mixed >> np.uint64(64 - _BUCKET_BITS)).astype(np.uint16)
            sizes = np.bincount(bucket, minlength=_BUCKETS)
            require_few_events(rows.subject[bucket == sizes.argmax()])
            order = np.argsort(bucket, kind="stable")
            spilled = np.empty(len(rows), [(name, column.dtype) for name, column in rows.columns.items()])
            for name, column in rows.columns.items():
                spilled[name] = column[order]
            runs.append(Run(file.tell(), spilled.dtype))
            starts.append(np.append(0, sizes.cumsum()))
            file.write(spilled.data)
    write_array(folder / _STARTS, np.array(starts, np.int64).reshape(-1, _BUCKETS + 1))
    return runs


def plan_batches(spills: list[Spill], size: int) -> list[Batch]:
    before = np.sum([each.starts.sum(0) for each in spills], axis=0)
    edges = np.union1d(run_starts(before // size), [_BUCKETS]).tolist()
    batches = [Batch(first, end, int(before[end] - before[first])) for first, end in pairwise(edges)]
    return [batch for batch in batches if batch.size]


def by_patient(spills: list[Spill], batches: Iterable[Batch], codes: list[str]) -> Iterator[Rows]:
    """Each batch's rows, which are those of whole patients."""
    code_rank = np.argsort(sorted(range(len(codes)), key=codes.__getitem__))
    for batch in batches:
        pieces = []
        for rows in _at_least(4 * BATCH_ROWS, (rows for each in spills for rows in each.read(batch))):
            pieces.append(rows)
            require_few_events(np.concatenate([each.subject for each in pieces]))
        rows = Rows.joined(pieces)
        ranks = [_ranks(rows.subject), _ranks(rows.time), code_rank[rows.code]]
        yield rows[np.ravel_multi_index(ranks, [rank.max() + 1 for rank in ranks]).argsort()]


def _ranks(values: np.ndarray) -> np.ndarray:
    encoded = pa.array(values).dictionary_encode()
    return encoded.dictionary.to_numpy().argsort().argsort()[encoded.indices.to_numpy()]


def _at_least(size: int, stream: Iterable[Rows]) -> Iterator[Rows]:
    held: list[Rows] = []
    count = 0
    for rows in filter(len, stream):
        held.append(rows)
        count += len(rows)
        if count >= size:
            yield Rows.joined(held)
            held = []
            count = 0
    if held:
        yield Rows.joined(held)
