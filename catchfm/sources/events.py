"""A converted MEDS dataset, as the later stages see it."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from catchfm.base import entries

# In the order of a visit's codes. Rows that are not records (the codes below) have no modality.
MODALITIES = ("diagnosis", "procedure", "medication", "order", "other")

BIRTH = "MEDS_BIRTH"
DEATH = "MEDS_DEATH"
FEMALE = "Gender/F"
MALE = "Gender/M"
COVERAGE_START = "COVERAGE/start"  # the first covered day of a period
COVERAGE_END = "COVERAGE/end"  # its last covered day; a period that is still open has no such row
REGISTRY = "REGISTRY/"  # followed by a diagnosis, as in REGISTRY/ICD9CM/162.9
ATTRIBUTE = "ATTRIBUTE/"  # followed by a name, as in ATTRIBUTE/smoking. With no time, it holds at every time

# What an event may hold besides subject_id, time and code. The files have only those that the source fills.
VALUE_COLUMNS = {"numeric_value": pa.float32(), "unit": pa.string(), "text_value": pa.large_string()}
WORD_COLUMNS = {name for name, kind in VALUE_COLUMNS.items() if not pa.types.is_floating(kind)}


@dataclass(frozen=True)
class Events:
    """A folder that `convert` wrote.

    Each patient's rows are together in one file, sorted by time, with at most one birth, death and sex. Every record
    has a time, and a patient's coverage periods neither overlap nor touch.
    """

    path: Path
    is_exported: bool = False  # it lies in a folder of prepared data, beside what was made from it

    def derived(self, cache: Path, stage: str, key: object, build: Callable[[Path], object]) -> Path:
        """The entry that was exported with these events, or else the cache's."""
        exported = self.path.with_name(entries.entry_name(stage, key))
        return exported if self.is_exported and exported.exists() else entries.cached(cache, stage, key, build)

    @property
    def files(self) -> list[Path]:
        """Parquet files of subject_id, time and code, and all of the same VALUE_COLUMNS."""
        return sorted((self.path / "data").glob("*.parquet"))

    @property
    def partitions(self) -> list[list[Path]]:
        """The files in groups, each of which is one job."""
        files = iter(self.files)
        return [
            list(islice(files, count)) for count in json.loads((self.path / "metadata/partitions.json").read_bytes())
        ]

    @property
    def subject_partitions(self) -> np.ndarray:
        """The partition of each row of `subject_ids_file`."""
        return np.load(self.path / "metadata" / "subject_partitions.npy")

    @cached_property
    def codes(self) -> pa.Table:
        """Every code in the files, with description, parent_codes and modality."""
        return pq.ParquetFile(self.path / "metadata" / "codes.parquet").read()

    @property
    def subject_ids_file(self) -> Path:
        """Every patient's subject_id and source_id (text)."""
        return self.path / "metadata" / "subject_ids.parquet"

    def with_source_ids(self, rows: pa.Table) -> pa.Table:
        """Rows of this dataset's patients, with a source_id column beside their subject_id."""
        ids = pq.ParquetFile(self.subject_ids_file).read().sort_by("subject_id")
        found = np.searchsorted(ids["subject_id"].to_numpy(), rows["subject_id"].to_numpy())
        return rows.append_column("source_id", ids["source_id"].take(found))

    @cached_property
    def people(self) -> pa.Table | None:
        """subject_id and the other columns of each person's latest row, as text. It is no input of any model."""
        file = self.path / "metadata" / "people.parquet"
        return pq.ParquetFile(file).read() if file.exists() else None

    @property
    def splits_file(self) -> Path | None:
        """The source's own subject_id and split, if it has them."""
        file = self.path / "metadata" / "subject_splits.parquet"
        return file if file.exists() else None

    @cached_property
    def info(self) -> dict[str, Any]:
        """What metadata/catchfm.json holds: see docs/extract.md."""
        return json.loads((self.path / "metadata" / "catchfm.json").read_bytes())

    @cached_property
    def visits_by_month(self) -> dict[str, dict[str, int]]:
        """For each source table and code system, and for all records."""
        return json.loads((self.path / "metadata" / "visits_by_month.json").read_bytes())
