"""Writes batches of whole patients as a MEDS dataset."""

from collections import Counter, deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import catchfm
from catchfm.errors import UserError
from catchfm.progress import progress
from catchfm.sources.account import Tally
from catchfm.sources.cleaning import clean
from catchfm.sources.codebook import NO_CODE, Codebook
from catchfm.sources.codes import misshapen, modality
from catchfm.sources.events import BIRTH, COVERAGE_END, COVERAGE_START, DEATH, REGISTRY
from catchfm.sources.rows import DAY, NO_TIME, Rows, run_starts
from catchfm.storage import write_json

_WRITERS = 2
_SHIFTED_AFTER = np.datetime64("2100-01")


class Scattered(Exception):
    """A patient's rows were not together."""


@dataclass
class _Written:
    tally: Tally
    subjects_read: np.ndarray
    subjects: np.ndarray
    timed: np.ndarray
    untimed: np.ndarray
    records_by_month: Counter[int]


@dataclass
class Dataset:
    """A source calls `write_events` once and sets whatever else it knows; `finish` then writes the metadata."""

    folder: Path
    name: str
    codebook: Codebook
    simulated: bool = False
    shifted_dates: bool | None = None
    outcomes_from: str | None = None
    distinct: bool = False  # drop a repeated code; the rows must come from `by_patient`
    source_ids: pa.Table | None = None  # subject_id and source_id
    splits: pa.Table | None = None  # subject_id and split
    account: dict[str, Tally] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.metadata = self.folder / "metadata"
        self.metadata.mkdir()
        (self.folder / "data").mkdir()

    def write_events(self, batches: Iterable[Rows], total: int | None = None) -> None:
        for stale in (self.folder / "data").iterdir():
            stale.unlink()
        self._tally, self._months = Tally(), Counter[int]()
        self._timed: set[int] = set()
        self._untimed: set[int] = set()
        self._subjects = [np.empty(0, np.int64)]
        read = [np.empty(0, np.int64)]
        pending: deque[Future[_Written]] = deque()
        names, needs_time = pa.array([], pa.string()), np.empty(0, bool)
        with progress("Writing events", total) as advance, ThreadPoolExecutor(_WRITERS) as pool:

            def collect(leave: int) -> None:
                while len(pending) > leave:
                    written = pending.popleft().result()
                    self._tally.add(written.tally)
                    self._months += written.records_by_month
                    self._timed.update(written.timed.tolist())
                    self._untimed.update(written.untimed.tolist())
                    self._subjects.append(written.subjects)
                    read.append(written.subjects_read)
                    advance(written.tally.read)

            for number, rows in enumerate(batches):
                new = self.codebook.codes[len(names) :]
                names = pa.concat_arrays([names, pa.array(new, pa.string())])
                needs_time = np.append(needs_time, np.array([_is_dated(code) for code in new], bool))
                file = self.folder / "data" / f"{number:06}.parquet"
                pending.append(pool.submit(_write, rows, names, needs_time, self.distinct, file))
                collect(_WRITERS)
            collect(0)
        if len(run_starts(np.sort(np.concatenate(read)))) < sum(map(len, read)):
            raise Scattered

    def finish(self) -> None:
        self._drop_undated_records()
        if not self._months:
            reasons = [
                f"{n:,} {why}" for t in (*self.account.values(), self._tally) for why, n in t.dropped.items() if n
            ]
            raise UserError(f"No dated record is left in {self.name} (dropped: {'; '.join(reasons) or 'none'}).")
        subjects = np.sort(np.concatenate(self._subjects))
        codes = self.codebook.table(self._timed, self._untimed)
        pq.write_table(codes, self.metadata / "codes.parquet")
        pq.write_table(self._source_ids(subjects), self.metadata / "subject_ids.parquet")
        if self.splits is not None:
            pq.write_table(self.splits, self.metadata / "subject_splits.parquet")
        modalities = Counter(codes["modality"].to_pylist())
        if modalities["other"]:
            advice = "" if modalities["diagnosis"] else " None is a diagnosis: if the codes are bare, set data.system."
            self.notes.append(
                f"{modalities['other']:,} of {len(codes):,} distinct codes have no known modality.{advice}"
            )
        if odd := sum(misshapen(self.codebook.codes[number]) for number in self._timed):
            self.notes.append(
                f"{odd:,} distinct ICD diagnoses do not have the shape of their revision, so they may miss an outcome: "
                "where ICD-9 and ICD-10 are mixed, name the system ICD."
            )
        end, shifted = self._calendar()
        info: dict[str, Any] = {
            "name": self.name,
            "simulated": self.simulated,
            "shifted_dates": shifted if self.shifted_dates is None else self.shifted_dates,
            "outcomes_from": self.outcomes_from,
            "end": end,
            "patients": len(subjects),
            "events": self._tally.kept,
            "account": {name: tally.closed() for name, tally in (self.account | {"events": self._tally}).items()},
            "notes": self.notes,
        }
        write_json(self.metadata / "catchfm.json", info)
        origin = {"dataset_name": self.name, "etl_name": "catchfm", "etl_version": catchfm.__version__}
        write_json(self.metadata / "dataset.json", origin | {"meds_version": "0.4.1"})

    def _calendar(self) -> tuple[str, bool]:
        """The end of the data, and whether most of it lies in the next century, as MIMIC's does in any format."""
        months, counts = np.array(sorted(self._months.items())).T
        last = months[counts >= 0.05 * np.median(counts)][-1].astype("datetime64[M]")
        future = counts[months.astype("datetime64[M]") >= _SHIFTED_AFTER].sum()
        return str((last + 1).astype("datetime64[D]") - 1), bool(2 * future > counts.sum())

    def _source_ids(self, subjects: np.ndarray) -> pa.Table:
        text = pa.array(subjects).cast(pa.string())
        if self.source_ids is not None:
            import pyarrow.compute as pc

            position = pc.index_in(subjects, self.source_ids["subject_id"].cast(pa.int64()))
            text = pc.coalesce(self.source_ids["source_id"].cast(pa.string()).take(position), text)
        return pa.table({"subject_id": subjects, "source_id": text})

    def _drop_undated_records(self) -> None:
        """Only now is it known which codes of unknown systems are records, and not static facts."""
        both = [self.codebook.codes[number] for number in self._timed & self._untimed]
        if not both:
            return
        import pyarrow.compute as pc

        self._subjects = []
        for file in (self.folder / "data").iterdir():
            events = pq.ParquetFile(file).read()
            kept = events.filter(pc.field("time").is_valid() | ~pc.field("code").isin(both))
            _write_file(kept, file)
            self._subjects.append(kept["subject_id"].unique().to_numpy())
            self._tally.add(Tally(0, len(kept) - len(events), Counter({"with no date": len(events) - len(kept)})))


def _is_dated(code: str) -> bool:
    return modality(code) is not None or code.startswith((REGISTRY, BIRTH, DEATH, COVERAGE_START, COVERAGE_END))


def _write(rows: Rows, names: pa.Array, needs_time: np.ndarray, distinct: bool, file: Path) -> _Written:
    subjects_read = rows.subject[run_starts(rows.subject)]
    if len(np.unique(subjects_read)) < len(subjects_read):
        raise Scattered
    rows, tally = clean(rows, needs_time, distinct)
    undated = rows.time == NO_TIME
    untimed = np.bincount(rows.code[undated], minlength=len(names))
    counts = np.bincount(rows.code, minlength=len(names))
    if len(rows):
        time = pa.array(rows.time, pa.timestamp("us"), mask=undated)
        code = pa.DictionaryArray.from_arrays(rows.code, names, safe=False)
        _write_file(pa.table({"subject_id": rows.subject, "time": time, "code": code}), file)
    subjects = rows.subject[run_starts(rows.subject)]
    months = _by_month(rows.time[(rows.code > NO_CODE) & ~undated])
    return _Written(tally, subjects_read, subjects, np.flatnonzero(counts > untimed), np.flatnonzero(untimed), months)


def _write_file(events: pa.Table, file: Path) -> None:
    pq.write_table(
        events,
        file,
        row_group_size=max(len(events), 1),
        use_dictionary=["time", "code"],
        dictionary_pagesize_limit=1 << 24,
        column_encoding={"subject_id": "DELTA_BINARY_PACKED"},
        write_statistics=["subject_id"],
        write_batch_size=1 << 16,
        store_schema=False,
    )


def _by_month(times: np.ndarray) -> Counter[int]:
    if not len(times):
        return Counter()
    days = times // DAY
    counts = np.bincount(days - days.min())
    present = np.flatnonzero(counts)
    months = (present + days.min()).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    starts = run_starts(months)
    return Counter(dict(zip(months[starts].tolist(), np.add.reduceat(counts[present], starts).tolist(), strict=True)))
