"""Events to shards, with one job for each partition of the patients."""

import json
import zlib
from collections.abc import Iterator
from datetime import date
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from catchfm.base import digests, storage
from catchfm.base.partitions import Work, unfinished
from catchfm.data import value_kinds
from catchfm.data.archive import ArchiveWriter, join_archives
from catchfm.data.ragged import batches_of
from catchfm.data.shards import (
    ATTRIBUTE_MODALITY,
    CODE,
    DAY,
    INDEX,
    KIND,
    NO_DAY,
    VALUE,
    Shards,
    attribute_codes,
    day_number,
)
from catchfm.data.value_kinds import Kind, ValueKinds
from catchfm.errors import UserError
from catchfm.sources.events import ATTRIBUTE, BIRTH, FEMALE, MALE, MODALITIES, Events

_MOST_THREADS = 4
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


class Embargo(NamedTuple):
    """These patients' events after this day are kept out of the shards, and so from all that is fitted on them."""

    day: date
    subject_ids: np.ndarray


def load_shards(
    events: Events,
    cache: Path,
    first_day: date = date.min,
    embargo: Embargo | None = None,
    scheduler: str | None = None,
) -> Shards:
    """Records before `first_day` are left out."""
    code = [Path(__file__).with_name(f"{name}.py") for name in ("shard_writing", "shards", "archive", "value_kinds")]
    key = (
        events.path.name,
        digests.code_digest(*code),
        first_day,
        embargo and (embargo.day, digests.array_digest(embargo.subject_ids)),
    )

    def build(folder: Path) -> None:
        with unfinished(cache, key, scheduler) as work:
            _write(events, first_day, embargo, work, folder)

    return Shards(events.derived(cache, "shards", key, build), cache)


class _Written(NamedTuple):
    """Of one partition."""

    rows: np.ndarray  # of the index
    checksum: int
    kinds: ValueKinds | None


def _write(events: Events, first_day: date, embargo: Embargo | None, work: Work, folder: Path) -> None:
    codes = _number_codes(events.codes)
    pq.write_table(codes, folder / "codes.parquet")
    codes = codes.drop_columns("description")
    partitions = events.partitions
    threads = min(pa.cpu_count(), _MOST_THREADS)
    kinds = None
    if _value_columns(pq.ParquetFile(partitions[0][0])):
        # Several jobs must agree on the numbers beforehand. One alone gives them as it goes.
        listed = partitions if len(partitions) > 1 else []
        found = work.map("Listing units", partial(_find_kinds, codes), listed, threads)
        kinds = sorted({kind for part in found for kind in part.result()})
    parts = work.map("Writing shards", partial(_write_partition, codes, kinds, first_day, embargo), partitions, threads)

    written = [part.result() for part in parts]
    for each, first_member in zip(written, join_archives([part.folder for part in parts], folder), strict=True):
        each.rows["member"] += first_member
    index = np.concatenate([each.rows for each in written])
    index["place"] = np.arange(len(index))
    storage.write_array(folder / "index.npy", index[np.argsort(index["subject_id"])])
    storage.write_json(folder / "partitions.json", [len(each.rows) for each in written])

    checksum = written[0].checksum
    for each in written[1:]:
        checksum = zlib.crc32(each.checksum.to_bytes(4), checksum)
    if numbered := written[0].kinds:
        pq.write_table(numbered.table, folder / "kinds.parquet")
        checksum = zlib.crc32(json.dumps(numbered.table.to_pydict()).encode(), checksum)
    storage.write_json(folder / "checksum.json", checksum)


def _find_kinds(codes: pa.Table, files: list[Path], _: Path) -> list[Kind]:
    kinds = ValueKinds()
    for _rows in _whole_patients(files, codes["code"], kinds):
        pass
    return list(kinds.numbers)


def _write_partition(
    codes: pa.Table, known: list[Kind] | None, first_day: date, embargo: Embargo | None, files: list[Path], folder: Path
) -> _Written:
    """`known` is None in a dataset without values."""
    parts = []
    checksum = zlib.crc32("\n".join(codes["code"].to_pylist()).encode())
    kinds = None if known is None else ValueKinds(known)
    is_attribute = attribute_codes(codes)
    with ArchiveWriter(folder) as archive:
        for rows in _whole_patients(files, codes["code"], kinds):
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
    return _Written(np.concatenate(parts), checksum, kinds)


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
    index = np.zeros(len(starts), INDEX)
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
