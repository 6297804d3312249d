"""Events as arrays of integers, and their grouping by patient."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import pyarrow as pa

NO_TIME = np.iinfo(np.int64).min  # sorts first, as MEDS has static facts do
DAY = 86_400_000_000
BATCH_ROWS = 1 << 20

_BUCKET_BITS = 12
_SPILLED = np.dtype([("subject", "i8"), ("time", "i8"), ("code", "i4"), ("votes", "i4"), ("table", "u1")])


@dataclass(frozen=True)
class Rows:
    subject: np.ndarray
    time: np.ndarray  # microseconds since 1970, or NO_TIME
    code: np.ndarray  # numbers in a Codebook
    votes: np.ndarray  # how many source rows gave this birth, death or sex
    table: np.ndarray  # the number that `Feeds` gave the source table, or 0

    @classmethod
    def of(
        cls, subject: pa.Array, time: pa.Array, code: np.ndarray, votes: pa.Array | None = None, table: int = 0
    ) -> "Rows":
        micros = time.cast(pa.timestamp("us"), safe=False).view(pa.int64())
        micros = micros.fill_null(NO_TIME) if micros.null_count else micros
        counts = np.ones(len(code), np.int32) if votes is None else votes.to_numpy()
        return cls(subject.to_numpy(), micros.to_numpy(), code, counts, np.full(len(code), table, np.uint8))

    @classmethod
    def joined(cls, parts: list["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in cls.__annotations__))

    def __len__(self) -> int:
        return len(self.code)

    def __getitem__(self, which: np.ndarray | slice) -> "Rows":
        return Rows(*(getattr(self, name)[which] for name in Rows.__annotations__))


def run_starts(*columns: np.ndarray) -> np.ndarray:
    """The positions at which any of the columns takes a new value."""
    new = np.zeros(len(columns[0]), bool)
    new[:1] = True
    for column in columns:
        new[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(new)


def whole_patients(stream: Iterable[Rows]) -> Iterator[Rows]:
    """Cut a stream in which each patient's rows are together into batches that divide no patient."""
    held: list[Rows] = []
    count = 0
    for rows in filter(len, stream):
        if count + len(rows) >= BATCH_ROWS and (last := run_starts(rows.subject)[-1]):
            yield Rows.joined([*held, rows[:last]])
            rows = rows[last:]
            held = []
            count = 0
        held.append(rows)
        count += len(rows)
    if held:
        yield Rows.joined(held)


def by_patient(stream: Iterable[Rows], scratch: Path, codes: list[str]) -> Iterator[Rows]:
    """Batches of whole patients from rows in any order, in time that is linear and memory that hardly grows.

    The rows go to disk in runs, each ordered by a hash of the patient, and come back a range of hashes at a time,
    sorted by patient, time and the text in `codes`, so that the order in which they came leaves no trace.
    """
    with TemporaryFile(dir=scratch) as spill:
        runs = []  # for each run, the row of the file at which each of its buckets starts
        size = 0
        for rows in _at_least(2 * BATCH_ROWS, stream):
            mixed = rows.subject.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
            bucket = (mixed >> np.uint64(64 - _BUCKET_BITS)).astype(np.uint16)
            order = np.argsort(bucket, kind="stable")
            spilled = np.empty(len(rows), _SPILLED)
            for name in Rows.__annotations__:
                spilled[name] = getattr(rows, name)[order]
            spill.write(spilled.data)
            runs.append(size + np.append(0, np.bincount(bucket, minlength=1 << _BUCKET_BITS).cumsum()))
            size += len(rows)
        if not runs:
            return
        code_rank = np.argsort(sorted(range(len(codes)), key=codes.__getitem__))
        before = np.sum(runs, axis=0) - sum(run[0] for run in runs)
        for first, end in pairwise(np.union1d(run_starts(before // BATCH_ROWS), [1 << _BUCKET_BITS])):
            pieces = []
            for run in runs:
                spill.seek(run[first] * _SPILLED.itemsize)
                pieces.append(spill.read((run[end] - run[first]) * _SPILLED.itemsize))
            batch = np.frombuffer(b"".join(pieces), _SPILLED)
            if len(batch):
                ranks = [_ranks(batch["subject"]), _ranks(batch["time"]), code_rank[batch["code"]]]
                order = np.ravel_multi_index(ranks, [rank.max() + 1 for rank in ranks]).argsort()
                yield Rows(*(batch[name][order] for name in Rows.__annotations__))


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
