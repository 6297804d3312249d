"""Cleans batches of whole patients and writes each as a file of events."""

from base64 import b64encode
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from catchfm.base import threads
from catchfm.errors import UserError
from catchfm.sources.account import Tally
from catchfm.sources.attributes import AttributeCodes
from catchfm.sources.checks.activity import Activity, Feeds
from catchfm.sources.cleaning import clean
from catchfm.sources.codes import modality
from catchfm.sources.encoder import Encoder
from catchfm.sources.events import (
    BIRTH,
    COVERAGE_END,
    COVERAGE_START,
    DEATH,
    REGISTRY,
    VALUE_COLUMNS,
    WORD_COLUMNS,
)
from catchfm.sources.row_codes import RowCodes
from catchfm.sources.rows import NO_TIME, Rows, run_starts
from catchfm.sources.values import SortedWords

_WRITERS = 2


class Scattered(UserError):
    """A patient's rows were not together."""


class EventFile(NamedTuple):
    name: str  # below its job's folder, or whole
    events: int
    subjects: np.ndarray
    value_columns: set[str]

    def below(self, folder: Path) -> "EventFile":
        return self._replace(name=str(folder.absolute() / self.name))


@dataclass
class Written:
    """What some files hold."""

    tally: Tally = field(default_factory=Tally)
    subjects_read: list[np.ndarray] = field(default_factory=list)
    timed: set[int] = field(default_factory=set)  # the codes that occur with a time
    untimed: set[int] = field(default_factory=set)
    activity: Activity = field(default_factory=Activity)
    files: list[EventFile] = field(default_factory=list)

    def add(self, other: "Written") -> None:
        self.tally.add(other.tally)
        self.subjects_read += other.subjects_read
        self.timed |= other.timed
        self.untimed |= other.untimed
        self.activity.add(other.activity)
        self.files += other.files

    def moved(self, folder: Path, numbers: np.ndarray) -> "Written":
        """The same, with the files' paths below this folder, and the codes under these numbers."""
        return replace(
            self,
            timed=set(numbers[list(self.timed)].tolist()),
            untimed=set(numbers[list(self.untimed)].tolist()),
            files=[file.below(folder) for file in self.files],
        )


@dataclass(frozen=True)
class _Lookups:
    """What the numbers in a batch stand for, fixed so that it can be written while the next is read."""

    codes: RowCodes
    needs_time: np.ndarray
    attributes: AttributeCodes | None
    words: SortedWords


def write_event_files(batches: Iterable[Rows], folder: Path, encoder: Encoder) -> Written:
    """The encoder's codes and words may grow while the batches are read."""
    codebook = encoder.codebook
    written = Written()
    pending = deque[Future[Written]]()
    names = pa.array([], pa.string())
    needs_time = np.empty(0, bool)
    writers = threads.limit() or _WRITERS
    with ThreadPoolExecutor(writers) as pool:

        def collect(leave: int) -> None:
            while len(pending) > leave:
                written.add(pending.popleft().result())

        for number, rows in enumerate(batches):
            if len(codebook.codes) > len(names):
                attribute_codes = encoder.attributes.codes(codebook, encoder.words)
                new = codebook.codes[len(names) :]
                names = pa.concat_arrays([names, pa.array(new, pa.string())])
                needs_time = np.append(needs_time, np.array([_is_dated(code) for code in new], bool))
                codes = RowCodes.of(codebook, names)
            encoder.feeds.add_codes(codebook.codes[len(encoder.feeds.of_code) :])
            lookups = _Lookups(codes, needs_time, attribute_codes, SortedWords.of(encoder.words))
            file = folder / f"{number}.parquet"
            pending.append(pool.submit(_write, rows, lookups, encoder.feeds, encoder.distinct, file))
            collect(writers if writers > 1 else 0)
        collect(0)
    return written


def require_once_each(subjects: np.ndarray) -> None:
    if len(run_starts(np.sort(subjects))) < len(subjects):
        raise Scattered


def rewrite(files: list[EventFile], folder: Path, records: list[str], value_columns: set[str]) -> list[EventFile]:
    """Copy the files to the folder with these columns, and without the undated rows of these codes."""
    import pyarrow.compute as pc

    copies = []
    for number, file in enumerate(files):
        events = pq.ParquetFile(file.name).read()
        events = events.filter(pc.field("time").is_valid() | ~pc.field("code").isin(pa.array(records, pa.string())))
        for name in value_columns - file.value_columns:
            events = events.append_column(name, pa.nulls(len(events), VALUE_COLUMNS[name]))
        in_order = [name for name in VALUE_COLUMNS if name in value_columns]
        copy = EventFile(f"{number}.parquet", len(events), events["subject_id"].unique().to_numpy(), value_columns)
        _write_file(events.select(["subject_id", "time", "code", *in_order]), folder / copy.name)
        copies.append(copy)
    return copies


def _is_dated(code: str) -> bool:
    return modality(code) is not None or code.startswith((REGISTRY, BIRTH, DEATH, COVERAGE_START, COVERAGE_END))


def _write(rows: Rows, lookups: _Lookups, feeds: Feeds, distinct: bool, file: Path) -> Written:
    subjects_read = rows.subject[run_starts(rows.subject)]
    require_once_each(subjects_read)
    codes = lookups.codes
    rows = codes.settle(rows)
    if lookups.attributes:
        rows = lookups.attributes.named(rows)
    rows, tally = clean(lookups.words.renumbered(rows), lookups.needs_time, distinct, lookups.attributes)
    undated = rows.time == NO_TIME
    untimed = np.bincount(rows.code[undated], minlength=len(codes.names))
    counts = np.bincount(rows.code, minlength=len(codes.names))
    if len(rows):
        time = pa.array(rows.time, pa.timestamp("us"), mask=undated)
        places = np.cumsum(counts > 0, dtype=np.int32) - 1  # a file's dictionary holds only its own codes
        code = pa.DictionaryArray.from_arrays(places[rows.code], codes.names.take(np.flatnonzero(counts)), safe=False)
        values = {name: lookups.words.column(name, rows.values[name]) for name in VALUE_COLUMNS if name in rows.values}
        _write_file(pa.table({"subject_id": rows.subject, "time": time, "code": code} | values), file)
    subjects = rows.subject[run_starts(rows.subject)]
    return Written(
        tally,
        subjects_read=[subjects_read],
        timed=set(np.flatnonzero(counts > untimed).tolist()),
        untimed=set(np.flatnonzero(untimed).tolist()),
        activity=Activity.of(rows, feeds),
        files=[EventFile(file.name, len(rows), subjects, set(rows.values))] if len(rows) else [],
    )


def _write_file(events: pa.Table, file: Path) -> None:
    with pq.ParquetWriter(
        file,
        events.schema,
        use_dictionary=["time", "code", *WORD_COLUMNS],
        dictionary_pagesize_limit=1 << 24,
        column_encoding={"subject_id": "DELTA_BINARY_PACKED"},
        write_statistics=["subject_id"],
        write_batch_size=1 << 16,
        store_schema=False,
    ) as writer:
        writer.write_table(events, row_group_size=max(len(events), 1))
        if "text_value" in events.column_names:
            # MEDS wants it read as a large string, which only a stored schema can say, and the code as no dictionary.
            schema = events.schema.set(2, pa.field("code", pa.string()))
            writer.add_key_value_metadata({"ARROW:schema": b64encode(schema.serialize())})
