"""Cleans batches of whole patients and writes each as a file of events."""

from base64 import b64encode
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from catchfm.base.progress import progress
from catchfm.sources.account import Tally
from catchfm.sources.attributes import AttributeCodes, Attributes
from catchfm.sources.checks.activity import Activity, Feeds
from catchfm.sources.cleaning import clean
from catchfm.sources.codebook import Codebook
from catchfm.sources.codes import modality
from catchfm.sources.events import (
    ATTRIBUTE,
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
from catchfm.sources.values import SortedWords, Words

_WRITERS = 2


class Scattered(Exception):
    """A patient's rows were not together."""


@dataclass
class Written:
    """What some files hold."""

    tally: Tally = field(default_factory=Tally)
    subjects_read: list[np.ndarray] = field(default_factory=list)
    subjects: list[np.ndarray] = field(default_factory=list)  # those of whom a row was kept
    timed: set[int] = field(default_factory=set)  # the codes that occur with a time
    untimed: set[int] = field(default_factory=set)
    activity: Activity = field(default_factory=Activity)
    value_columns: dict[Path, set[str]] = field(default_factory=dict)  # of each file

    def add(self, other: "Written") -> None:
        self.tally.add(other.tally)
        self.subjects_read += other.subjects_read
        self.subjects += other.subjects
        self.timed |= other.timed
        self.untimed |= other.untimed
        self.activity.add(other.activity)
        self.value_columns |= other.value_columns


@dataclass(frozen=True)
class _Lookups:
    """What the numbers in a batch stand for, fixed so that it can be written while the next is read."""

    codes: RowCodes
    needs_time: np.ndarray
    attributes: AttributeCodes | None
    words: SortedWords


def write_event_files(
    batches: Iterable[Rows],
    folder: Path,
    codebook: Codebook,
    words: Words,
    attributes: Attributes,
    feeds: Feeds,
    distinct: bool,
    total: int | None,
) -> Written:
    """The codebook and the words may grow while the batches are read."""
    written = Written()
    pending = deque[Future[Written]]()
    names = pa.array([], pa.string())
    needs_time = np.empty(0, bool)
    with progress("Writing events", total) as advance, ThreadPoolExecutor(_WRITERS) as pool:

        def collect(leave: int) -> None:
            while len(pending) > leave:
                written.add(part := pending.popleft().result())
                advance(part.tally.read)

        for number, rows in enumerate(batches):
            if len(codebook.codes) > len(names):
                attribute_codes = attributes.codes(codebook, words)
                new = codebook.codes[len(names) :]
                names = pa.concat_arrays([names, pa.array(new, pa.string())])
                needs_time = np.append(needs_time, np.array([_is_dated(code) for code in new], bool))
                codes = RowCodes.of(codebook, names)
            feeds.add_codes(codebook.codes[len(feeds.of_code) :])
            lookups = _Lookups(codes, needs_time, attribute_codes, SortedWords.of(words))
            pending.append(pool.submit(_write, rows, lookups, feeds, distinct, folder / f"{number:06}.parquet"))
            collect(_WRITERS)
        collect(0)
    if written.subjects_read:
        _require_once_each(np.concatenate(written.subjects_read))
    _drop_undated_records(folder, codebook, written)
    _give_one_schema(written)
    return written


def _require_once_each(subjects: np.ndarray) -> None:
    if len(run_starts(np.sort(subjects))) < len(subjects):
        raise Scattered


def _drop_undated_records(folder: Path, codebook: Codebook, written: Written) -> None:
    """Only at the end is it known which codes of unknown systems are records, and not static facts."""
    both = [codebook.codes[number] for number in written.timed & written.untimed]
    both = [code for code in both if not code.startswith(ATTRIBUTE)]
    if not both:
        return
    import pyarrow.compute as pc

    written.subjects = []
    for file in folder.iterdir():
        events = pq.ParquetFile(file).read()
        kept = events.filter(pc.field("time").is_valid() | ~pc.field("code").isin(both))
        _write_file(kept, file)
        written.subjects.append(kept["subject_id"].unique().to_numpy())
        written.tally.kept -= len(events) - len(kept)
        written.tally.dropped["with no date"] += len(events) - len(kept)


def _give_one_schema(written: Written) -> None:
    """Other programs read a dataset's files as one table."""
    anywhere = set().union(*written.value_columns.values())
    for file, present in written.value_columns.items():
        if present != anywhere:
            events = pq.ParquetFile(file).read()
            for name in anywhere - present:
                events = events.append_column(name, pa.nulls(len(events), VALUE_COLUMNS[name]))
            in_order = [name for name in VALUE_COLUMNS if name in anywhere]
            _write_file(events.select(["subject_id", "time", "code", *in_order]), file)


def _is_dated(code: str) -> bool:
    return modality(code) is not None or code.startswith((REGISTRY, BIRTH, DEATH, COVERAGE_START, COVERAGE_END))


def _write(rows: Rows, lookups: _Lookups, feeds: Feeds, distinct: bool, file: Path) -> Written:
    subjects_read = rows.subject[run_starts(rows.subject)]
    _require_once_each(subjects_read)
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
    return Written(
        tally,
        subjects_read=[subjects_read],
        subjects=[rows.subject[run_starts(rows.subject)]],
        timed=set(np.flatnonzero(counts > untimed).tolist()),
        untimed=set(np.flatnonzero(untimed).tolist()),
        activity=Activity.of(rows, feeds),
        value_columns={file: set(rows.values)} if len(rows) else {},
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
