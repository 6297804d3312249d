"""Shards: one whole record for each patient, and an index for reading them in any order.

A record is an int32 array with a row of (day since 1970, code number) for each event, sorted by both. A member of
a shard holds the records of some patients end to end, and `patients.npy` has a row of (subject_id, events) for each.

In a dataset with values a row has two more: the kind of its value (a row of `kinds.parquet`), and the bits of its
float32 number. Attributes are events too, and an undated one comes first.
"""

import json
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

from catchfm.data.archive import Archive
from catchfm.data.ragged import batches_of

NO_DAY = np.iinfo(np.int32).min
DAY, CODE, KIND, VALUE = range(4)  # a record's columns
ATTRIBUTE_MODALITY = "attribute"
# Run folders keep a checksum of these rows' bytes, taken while place, member and first are still 0.
INDEX = np.dtype(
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
    cache: Path  # for what is derived from them
    mapping: CodeMapper | None = None

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Without what was read from the folder."""
        return Shards, (self.path, self.cache, self.mapping)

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
        return attribute_codes(self.codes)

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

    def partition_of(self, patients: np.ndarray) -> np.ndarray:
        """The number of the job that wrote each of those rows of the index."""
        ends = np.cumsum(json.loads((self.path / "partitions.json").read_bytes()))
        return np.searchsorted(ends, self.index["place"][patients], "right")

    @property
    def _columns(self) -> int:
        return 2 if self.kinds is None else 4

    @cached_property
    def _archive(self) -> Archive:
        return Archive(self.path)


def day_number(day: date | None) -> int:
    """As records count days. None stands for no end."""
    return ((day or date.max) - date(1970, 1, 1)).days


def attribute_codes(codes: pa.Table) -> np.ndarray:
    """Whether each code number is an attribute's."""
    return pc.equal(codes["modality"], ATTRIBUTE_MODALITY).to_numpy()
