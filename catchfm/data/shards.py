"""Events to shards: one whole record for each patient, and an index for reading them in any order.

A record is an int32 array with a row of (day since 1970, code number) for each event, sorted by both. A member of
a shard holds the records of some patients end to end, and `patients.npy` has a row of (subject_id, events) for each.
"""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from catchfm.base import storage
from catchfm.base.progress import progress
from catchfm.data.archive import Archive, ArchiveWriter
from catchfm.data.ragged import batches_of
from catchfm.errors import UserError
from catchfm.sources.events import BIRTH, FEMALE, MALE, MODALITIES, Events

NO_DAY = np.iinfo(np.int32).min
# Run folders keep a checksum of these rows' bytes, taken while place, member and first are still 0.
_INDEX = np.dtype(
    [
        ("subject_id", "i8"),
        ("place", "i4"),  # in the order of storage
        ("member", "i4"),
        ("first", "i4"),  # row of that member
        ("events", "i4"),
        ("last_day", "i4"),
        ("birth_day", "i4"),
        ("sex", "i1"),
    ]
)
_BATCH_ROWS = 1 << 18
# One int64 sorts a batch by patient, day and code. The last two have _BITS each, and _DAY_ZERO makes days positive.
_BITS = 22
_DAY_ZERO = 1 << 20
_MEMBER_EVENTS = 1 << 16
_EVENT_BYTES = 8
_MICROSECONDS_A_DAY = 86_400_000_000
# Rows that are not records get these in place of a code number.
_FACTS = {BIRTH: -1, FEMALE: -2, MALE: -3}
_UNUSED = -4


class CodeMapper(Protocol):
    """Says which codes a vocabulary should read as others. `known` is its codes, with their counts."""

    @property
    def reviewed(self) -> dict[str, str]: ...

    @property
    def checksum(self) -> int: ...

    def into(self, known: Mapping[str, int], codes: list[str]) -> dict[str, str]: ...

    def unify(self, known: Mapping[str, int], counts: Mapping[str, int]) -> dict[str, str]: ...


@dataclass(frozen=True)
class Shards:
    path: Path
    mapping: CodeMapper | None = None

    @cached_property
    def index(self) -> np.ndarray:
        """A row for each patient, by subject_id. Sex is 0 if unknown, 1 if female and 2 if male."""
        return np.load(self.path / "index.npy", mmap_mode="r").view(np.ndarray)

    @cached_property
    def codes(self) -> pa.Table:
        """The code, description and modality of each code number."""
        return pq.ParquetFile(self.path / "codes.parquet").read()

    @cached_property
    def checksum(self) -> int:
        """Changes with the records and a reviewed map of their codes, and not with where they came from."""
        checksum = json.loads((self.path / "checksum.json").read_bytes())
        if self.mapping:
            checksum ^= self.mapping.checksum
        return checksum

    def locate(self, subject_ids: pa.ChunkedArray) -> np.ndarray:
        """Those patients' rows in the index."""
        return np.searchsorted(self.index["subject_id"], subject_ids.to_numpy())

    def read(self, patients: np.ndarray) -> np.ndarray:
        """The whole records of those rows of the index, one after another, by offset."""
        rows = self.index[patients]
        offsets, sizes = (rows[name].astype(np.int64) * _EVENT_BYTES for name in ("first", "events"))
        return np.frombuffer(self._archive.read(rows["member"], offsets, sizes), np.int32).reshape(-1, 2)

    def stream(self, batches: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """What `read` gives for each batch, in one pass. The patients must come in the order of storage."""
        if not batches:
            return
        wanted = np.unique(self.index["member"][np.concatenate(batches)])
        members = self._archive.stream(wanted)
        current = -1
        records = np.zeros((0, 2), np.int32)
        for patients in batches:
            pieces = [records[:0]]
            for member, first, events in self.index[["member", "first", "events"]][patients].tolist():
                if member != current:
                    current = member
                    records = next(members)
                pieces.append(records[first : first + events])
            yield np.concatenate(pieces)

    def storage_order(self, patients: np.ndarray) -> np.ndarray:
        """The permutation that puts those rows of the index in the order of storage."""
        return np.argsort(self.index["place"][patients], kind="stable")

    @cached_property
    def _archive(self) -> Archive:
        return Archive(self.path)


def day_number(day: date | None) -> int:
    """As records count days. None stands for no end."""
    return ((day or date.max) - date(1970, 1, 1)).days


def load_shards(events: Events, cache: Path) -> Shards:
    key = events.path.name, storage.code_digest(Path(__file__), Path(__file__).with_name("archive.py"))
    return Shards(storage.cached(cache, "shards", key, lambda folder: _write(events, folder)))


def _write(events: Events, folder: Path) -> None:
    codes = _number_codes(events.codes)
    pq.write_table(codes, folder / "codes.parquet")
    parts = []
    checksum = zlib.crc32("\n".join(codes["code"].to_pylist()).encode())
    with ArchiveWriter(folder) as archive, progress("Writing shards", events.info["events"]) as advance:
        for subject_ids, days, numbers in _whole_patients(events.files, codes["code"]):
            index, records = _split_records(subject_ids, days, numbers)
            checksum = zlib.crc32(records.data, zlib.crc32(index.data, checksum))
            _write_members(archive, index, records)
            parts.append(index)
            advance(len(days))
    index = np.concatenate(parts)
    index["place"] = np.arange(len(index))
    storage.write_array(folder / "index.npy", index[np.argsort(index["subject_id"])])
    storage.write_json(folder / "checksum.json", checksum)


def _write_members(archive: ArchiveWriter, index: np.ndarray, records: np.ndarray) -> None:
    """Store a batch's records, and note in its index rows where they lie."""
    starts = np.r_[0, np.cumsum(index["events"])]
    for rows in batches_of(index["events"], _MEMBER_EVENTS):
        first = starts[rows[0]]
        end = starts[rows[-1] + 1]
        patients = np.c_[index["subject_id"][rows], index["events"][rows]]
        index["member"][rows] = archive.write(records[first:end], patients=patients)
        index["first"][rows] = starts[rows] - first


def _number_codes(codes: pa.Table) -> pa.Table:
    """Numbers follow modality, then spelling, so that a visit's order never depends on the source's row order."""
    records = codes.select(["code", "description", "modality"]).filter(pc.field("modality").is_valid())
    if len(records) >= 1 << _BITS:
        raise UserError(f"The data has {len(records):,} distinct codes, and the limit is {(1 << _BITS) - 1:,}.")
    ranked = records.append_column("rank", pc.index_in(records["modality"], pa.array(MODALITIES)))
    return ranked.sort_by([("rank", "ascending"), ("code", "ascending")]).drop_columns("rank")


def _whole_patients(files: list[Path], codes: pa.ChunkedArray) -> Iterator[tuple[np.ndarray, ...]]:
    """Subject IDs, days and code numbers, in batches that never split a patient."""
    numbers = {code: number for number, code in enumerate(codes.to_pylist())} | _FACTS
    dictionary = None
    lookup = np.empty(0, np.int32)
    for file in files:
        rest: tuple[np.ndarray, ...] = ()
        reader = pq.ParquetFile(file, read_dictionary=["code"])
        for batch in reader.iter_batches(_BATCH_ROWS, columns=["subject_id", "time", "code"], use_threads=False):
            if dictionary is None or not dictionary.equals(batch["code"].dictionary):
                dictionary = batch["code"].dictionary
                lookup = np.array([numbers.get(code, _UNUSED) for code in dictionary.to_pylist()], np.int32)
            days = batch["time"].cast(pa.int64()).fill_null(0).to_numpy() // _MICROSECONDS_A_DAY
            columns = batch["subject_id"].to_numpy(), days, lookup[batch["code"].indices.to_numpy()]
            if rest:
                columns = tuple(map(np.concatenate, zip(rest, columns, strict=True)))  # type: ignore[assignment]
            # The last patient may go on in the next batch.
            subject_ids = columns[0]
            last_patient_start = int(np.argmax(subject_ids == subject_ids[-1]))
            rest = tuple(column[last_patient_start:] for column in columns)
            if last_patient_start > 0:
                yield tuple(column[:last_patient_start] for column in columns)
        if rest:
            yield rest


def _split_records(subject_ids: np.ndarray, days: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index rows of a batch's patients, and their sorted records."""
    starts = np.flatnonzero(np.r_[True, subject_ids[1:] != subject_ids[:-1]])
    rows = np.diff(starts, append=len(days))
    patient = np.repeat(np.arange(len(starts)), rows)
    index = np.zeros(len(starts), _INDEX)
    index["subject_id"] = subject_ids[starts]
    index["birth_day"] = NO_DAY
    index["last_day"] = NO_DAY

    facts = np.flatnonzero(numbers < 0)
    births, females, males = (facts[numbers[facts] == _FACTS[code]] for code in (BIRTH, FEMALE, MALE))
    index["birth_day"][patient[births]] = days[births]
    index["sex"][patient[females]] = 1
    index["sex"][patient[males]] = 2
    index["events"] = rows - np.bincount(patient[facts], minlength=len(starts))

    keys = ((patient << (2 * _BITS)) | ((days + _DAY_ZERO) << _BITS) | numbers)[numbers >= 0]
    keys.sort()
    low_bits = (1 << _BITS) - 1
    records = np.empty((len(keys), 2), np.int32)
    records[:, 0] = ((keys >> _BITS) & low_bits) - _DAY_ZERO
    records[:, 1] = keys & low_bits
    has_records = index["events"] > 0
    index["last_day"][has_records] = records[np.cumsum(index["events"])[has_records] - 1, 0]
    return index, records
