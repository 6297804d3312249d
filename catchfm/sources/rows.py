"""Events as arrays of numbers, and their grouping by patient."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import pyarrow as pa

from catchfm.sources.events import VALUE_COLUMNS, WORD_COLUMNS

NO_TIME = np.iinfo(np.int64).min  # sorts first, as MEDS has static facts do
DAY = 86_400_000_000
BATCH_ROWS = 1 << 20

_BUCKET_BITS = 12

Values = dict[str, np.ndarray]  # some of VALUE_COLUMNS. Text is a number in `Words`, of which 0 is none


@dataclass(frozen=True)
class Rows:
    subject: np.ndarray
    time: np.ndarray  # microseconds since 1970, or NO_TIME
    code: np.ndarray  # numbers in a Codebook
    votes: np.ndarray  # how many source rows gave this birth, death or sex
    table: np.ndarray  # the number that `Feeds` gave the source table, or 0
    values: Values = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        subject: pa.Array,
        time: pa.Array,
        code: np.ndarray,
        votes: pa.Array | None = None,
        table: int = 0,
        values: Values | None = None,
    ) -> "Rows":
        micros = time.cast(pa.timestamp("us"), safe=False).view(pa.int64())
        micros = micros.fill_null(NO_TIME) if micros.null_count else micros
        counts = np.ones(len(code), np.int32) if votes is None else votes.to_numpy()
        tables = np.full(len(code), table, np.uint8)
        return cls(subject.to_numpy(), micros.to_numpy(), code, counts, tables, values or {})

    @classmethod
    def of_columns(cls, columns: dict[str, np.ndarray]) -> "Rows":
        fixed = {name: column for name, column in columns.items() if name not in VALUE_COLUMNS}
        return cls(**fixed, values={name: columns[name] for name in VALUE_COLUMNS if name in columns})

    @classmethod
    def joined(cls, parts: list["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        names = {name for part in parts for name in part.columns}
        return cls.of_columns({name: np.concatenate([part.column(name) for part in parts]) for name in names})

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return {name: column for name, column in vars(self).items() if name != "values"} | self.values

    def column(self, name: str) -> np.ndarray:
        """A column of values that these rows lack is blank."""
        return self.columns[name] if name in self.columns else blank(name, len(self))

    def __len__(self) -> int:
        return len(self.code)

    def __getitem__(self, which: np.ndarray | slice) -> "Rows":
        return Rows.of_columns({name: column[which] for name, column in self.columns.items()})


def blank(name: str, size: int) -> np.ndarray:
    """One of VALUE_COLUMNS with nothing in it."""
    return np.zeros(size, np.int32) if name in WORD_COLUMNS else np.full(size, np.nan, np.float32)


def is_filled(values: np.ndarray) -> np.ndarray:
    return ~np.isnan(values) if values.dtype == np.float32 else values > 0


def comparable(values: Values) -> list[np.ndarray]:
    """The columns as integers, so that a missing number equals another."""
    return [column.view(np.int32) for column in values.values()]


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
        runs = []  # for each run: its first byte, its layout, and the row at which each of its buckets starts
        for rows in _at_least(2 * BATCH_ROWS, stream):
            mixed = rows.subject.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
            bucket = (mixed >> np.uint64(64 - _BUCKET_BITS)).astype(np.uint16)
            order = np.argsort(bucket, kind="stable")
            spilled = np.empty(len(rows), [(name, column.dtype) for name, column in rows.columns.items()])
            for name, column in rows.columns.items():
                spilled[name] = column[order]
            starts = np.append(0, np.bincount(bucket, minlength=1 << _BUCKET_BITS).cumsum())
            runs.append((spill.tell(), spilled.dtype, starts))
            spill.write(spilled.data)
        if not runs:
            return
        code_rank = np.argsort(sorted(range(len(codes)), key=codes.__getitem__))
        before = np.sum([starts for *_, starts in runs], axis=0)
        for first, end in pairwise(np.union1d(run_starts(before // BATCH_ROWS), [1 << _BUCKET_BITS])):
            pieces = []
            for offset, layout, starts in runs:
                spill.seek(offset + starts[first] * layout.itemsize)
                piece = np.frombuffer(spill.read((starts[end] - starts[first]) * layout.itemsize), layout)
                pieces.append(Rows.of_columns({name: piece[name] for name in layout.names or ()}))
            batch = Rows.joined(pieces)
            if len(batch):
                ranks = [_ranks(batch.subject), _ranks(batch.time), code_rank[batch.code]]
                yield batch[np.ravel_multi_index(ranks, [rank.max() + 1 for rank in ranks]).argsort()]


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
