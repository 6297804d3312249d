"""Events to shards: one whole record for each patient, and an index for reading them in any order.

A record is an int32 array with a row of (day since 1970, code number) for each event, sorted by both. A member of
a shard holds the records of some patients end to end, and `patients.npy` has a row of (subject_id, events) for each.

In a dataset with values a row has two more: the kind of its value (a row of `kinds.parquet`), and the bits of its
float32 number. Attributes are events too, and an undated one comes first.
"""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from catchfm.base import storage
from catchfm.base.progress import progress
from catchfm.data import value_kinds
from catchfm.data.archive import Archive, ArchiveWriter
from catchfm.data.ragged import batches_of
from catchfm.data.value_kinds import ValueKinds
from catchfm.errors import UserError
from catchfm.sources.events import ATTRIBUTE, BIRTH, FEMALE, MALE, MODALITIES, Events

NO_DAY = np.iinfo(np.int32).min
DAY, CODE, KIND, VALUE = range(4)  # a record's columns
ATTRIBUTE_MODALITY = "attribute"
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
_UNDATED = -_DAY_ZERO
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
    def kinds(self) -> pa.Table | None:
        """The code number, is_numeric and label of each kind of value, if the dataset has values."""
        file = self.path / "kinds.parquet"
        return pq.ParquetFile(file).read() if file.exists() else None

    @cached_property
    def is_attribute(self) -> np.ndarray:
        """For each code number."""
        return _is_attribute(self.codes)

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
        offsets, sizes = (rows[name].astype(np.int64) * 4 * self._columns for name in ("first", "events"))
        return np.frombuffer(self._archive.read(rows["member"], offsets, sizes), np.int32).reshape(-1, self._columns)

    def stream(self, batches: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """What `read` gives for each batch, in one pass. The patients must come in the order of storage."""
        if not batches:
            return
        wanted = np.unique(self.index["member"][np.concatenate(batches)])
        members = self._archive.stream(wanted)
        current = -1
        records = np.zeros((0, self._columns), np.int32)
        for patients in batches:
            pieces = [records[:0]]
            for member, first, events in self.index[["member", "first", "events"]][patients].tolist():
                if member != current:
                    current = member
                    records = next(members)
                pieces.append(records[first : first + events])
            yield np.concatenate(pieces)

    def scan(self, patients: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Batches of those rows of the index, in the order of storage, each with its records."""
        stored = patients[self.storage_order(patients)]
        batches = [stored[batch] for batch in batches_of(self.index["events"][stored])]
        return zip(batches, self.stream(batches), strict=True)

    def storage_order(self, patients: np.ndarray) -> np.ndarray:
        """The permutation that puts those rows of the index in the order of storage."""
        return np.argsort(self.index["place"][patients], kind="stable")

    @property
    def _columns(self) -> int:
        return 2 if self.kinds is None else 4

    @cached_property
    def _archive(self) -> Archive:
        return Archive(self.path)


def day_number(day: date | None) -> int:
    """As records count days. None stands for no end."""
    return ((day or date.max) - date(1970, 1, 1)).days


class Embargo(NamedTuple):
    """These patients' events after this day are kept out of the shards, and so from all that is fitted on them."""

    day: date
    subject_ids: np.ndarray


def load_shards(events: Events, cache: Path, first_day: date = date.min, embargo: Embargo | None = None) -> Shards:
    """Records before `first_day` are left out."""
    code = [Path(__file__).with_name(name) for name in ("shards.py", "archive.py", "value_kinds.py")]
    key = (
        events.path.name,
        storage.code_digest(*code),
        first_day,
        embargo and (embargo.day, storage.array_digest(embargo.subject_ids)),
    )
    return Shards(storage.cached(cache, "shards", key, lambda folder: _write(events, first_day, embargo, folder)))


def _write(events: Events, first_day: date, embargo: Embargo | None, folder: Path) -> None:
    codes = _number_codes(events.codes)
    pq.write_table(codes, folder / "codes.parquet")
    parts = []
    checksum = zlib.crc32("\n".join(codes["code"].to_pylist()).encode())
    has_values = any(_value_columns(pq.ParquetFile(file)) for file in events.files)
    kinds = ValueKinds() if has_values else None
    is_attribute = _is_attribute(codes)
    with ArchiveWriter(folder) as archive, progress("Writing shards", events.info["events"]) as advance:
        for rows in _whole_patients(events.files, codes["code"], kinds):
            if first_day > date.min:
                early = np.flatnonzero(
                    (rows["time"] < day_number(first_day) * _MICROSECONDS_A_DAY) & (rows["code"] >= 0)
                )
                rows["code"][early[~is_attribute[rows["code"][early]]]] = _UNUSED
            if embargo:
                is_later = rows["time"] // _MICROSECONDS_A_DAY > day_number(embargo.day)
                rows["code"][is_later & np.isin(rows["subject_id"], embargo.subject_ids)] = _UNUSED
            index, records = _split_records(rows, is_attribute)
            checksum = zlib.crc32(records.data, zlib.crc32(index.data, checksum))
            _write_members(archive, index, records)
            parts.append(index)
            advance(len(rows["code"]))
    if kinds:
        pq.write_table(kinds.table, folder / "kinds.parquet")
        checksum = zlib.crc32(json.dumps(kinds.table.to_pydict()).encode(), checksum)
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
    modality = pc.if_else(pc.starts_with(codes["code"], ATTRIBUTE), ATTRIBUTE_MODALITY, codes["modality"])
    records = codes.select(["code", "description"]).append_column("modality", modality).filter(modality.is_valid())
    if len(records) >= 1 << _BITS:
        raise UserError(f"The data has {len(records):,} distinct codes, and the limit is {(1 << _BITS) - 1:,}.")
    ranked = records.append_column("rank", pc.index_in(records["modality"], pa.array(MODALITIES)))
    return ranked.sort_by([("rank", "ascending"), ("code", "ascending")]).drop_columns("rank")


def _is_attribute(codes: pa.Table) -> np.ndarray:
    return pc.equal(codes["modality"], ATTRIBUTE_MODALITY).to_numpy()


def _value_columns(file: pq.ParquetFile) -> list[str]:
    return [name for name in value_kinds.COLUMNS if name in file.schema_arrow.names]


def _whole_patients(
    files: list[Path], codes: pa.ChunkedArray, kinds: ValueKinds | None
) -> Iterator[dict[str, np.ndarray]]:
    """Columns of subject_id, time and code number, and of any kind and value, in batches that never split a patient."""
    numbers = {code: number for number, code in enumerate(codes.to_pylist())} | _FACTS
    dictionary = None
    lookup = np.empty(0, np.int32)
    for file in files:
        rest: dict[str, np.ndarray] = {}
        names = ["subject_id", "time", "code", *_value_columns(pq.ParquetFile(file))]
        reader = pq.ParquetFile(
            file, read_dictionary=[name for name in ("code", "unit", "text_value") if name in names]
        )
        for batch in reader.iter_batches(_BATCH_ROWS, columns=names, use_threads=False):
            if dictionary is None or not dictionary.equals(batch["code"].dictionary):
                dictionary = batch["code"].dictionary
                lookup = np.array([numbers.get(code, _UNUSED) for code in dictionary.to_pylist()], np.int32)
            rows = {
                "subject_id": batch["subject_id"].to_numpy(),
                "time": batch["time"].cast(pa.int64()).fill_null(_UNDATED * _MICROSECONDS_A_DAY).to_numpy(),
                "code": lookup[batch["code"].indices.to_numpy()],
            }
            if kinds:
                rows["kind"], rows["value"] = kinds.read(batch, rows["code"])
            if rest:
                rows = {name: np.concatenate([rest[name], column]) for name, column in rows.items()}
            # The last patient may go on in the next batch.
            subject_ids = rows["subject_id"]
            last_patient_start = int(np.argmax(subject_ids == subject_ids[-1]))
            rest = {name: column[last_patient_start:] for name, column in rows.items()}
            if last_patient_start > 0:
                yield {name: column[:last_patient_start] for name, column in rows.items()}
        if rest:
            yield rest


def _split_records(columns: dict[str, np.ndarray], is_attribute: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index rows of a batch's patients, and their sorted records."""
    subject_ids = columns["subject_id"]
    days = columns["time"] // _MICROSECONDS_A_DAY
    numbers = columns["code"]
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

    keys = (patient << (2 * _BITS)) | ((days + _DAY_ZERO) << _BITS) | numbers
    if "kind" in columns:
        order = _in_order(keys, columns)
        keys = keys[order]
        records = np.empty((len(keys), 4), np.int32)
        records[:, KIND] = columns["kind"][order]
        records[:, VALUE] = columns["value"][order].view(np.int32)
    else:
        keys = keys[numbers >= 0]
        keys.sort()
        records = np.empty((len(keys), 2), np.int32)
    low_bits = (1 << _BITS) - 1
    records[:, DAY] = ((keys >> _BITS) & low_bits) - _DAY_ZERO
    records[:, CODE] = keys & low_bits

    if is_attribute.any():
        keys = keys[~is_attribute[records[:, CODE]]]
    ends = np.searchsorted(keys, np.arange(len(index) + 1) << (2 * _BITS))
    has_visits = np.diff(ends) > 0
    index["last_day"][has_visits] = ((keys[ends[1:][has_visits] - 1] >> _BITS) & low_bits) - _DAY_ZERO
    return index, records


def _in_order(keys: np.ndarray, columns: dict[str, np.ndarray]) -> np.ndarray:
    """The rows to store, by key. A test's results of one day go by time, and then by value."""
    stored = np.flatnonzero(columns["code"] >= 0)
    order = stored[np.argsort(keys[stored], kind="stable")]
    repeats = np.flatnonzero(np.diff(keys[order]) == 0)
    places = np.union1d(repeats, repeats + 1)
    tied = order[places]
    order[places] = tied[np.lexsort([*(columns[name][tied] for name in ("value", "kind", "time")), keys[tied]])]
    return order
