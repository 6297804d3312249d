"""The codes that a model knows, fitted on training patients alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from catchfm import storage
from catchfm.data.config import VocabularyConfig
from catchfm.data.shards import Shards
from catchfm.errors import UserError, unknown
from catchfm.sources.events import MODALITIES

UNKNOWN = 0
LEFT_OUT = -1
_SCHEMA = pa.schema({"code": pa.string(), "description": pa.string(), "modality": pa.string(), "count": pa.int64()})


@dataclass(frozen=True)
class Vocabulary:
    """Row i of the table is code ID i. ID 0 is the unknown code, and the rest start with the most frequent."""

    table: pa.Table

    @classmethod
    def empty(cls) -> Self:
        return cls(pa.Table.from_pylist([{"code": "UNKNOWN", "count": 0}], _SCHEMA))

    @classmethod
    def load(cls, file: Path) -> Self:
        return cls(pq.ParquetFile(file).read())

    def save(self, file: Path) -> None:
        pq.write_table(self.table, file)

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def codes(self) -> list[str]:
        return self.table["code"].to_pylist()

    @cached_property
    def modalities(self) -> np.ndarray:
        """Each code's modality, as text."""
        return np.array(self.table["modality"].fill_null("").to_pylist())

    def grown(self, shards: Shards, patients: np.ndarray, config: VocabularyConfig) -> Self:
        """This vocabulary, followed by the further codes that these patients have. No ID changes."""
        for modality in config.leave_out:
            if modality not in MODALITIES:
                raise unknown("modality", modality, MODALITIES)
        counted = shards.codes.append_column("count", pa.array(_code_counts(shards, patients))).cast(_SCHEMA)
        new = counted.filter(
            (pc.field("count") >= max(config.min_count, 1))
            & ~pc.field("modality").isin(pa.array(config.leave_out, pa.string()))
            & ~pc.field("code").isin(self.table["code"].combine_chunks())
        )
        table = pa.concat_tables([self.table, new.sort_by([("count", "descending"), ("code", "ascending")])])
        if len(table) == 1:
            raise UserError("No code is left for the vocabulary. Lower vocabulary.min_count or leave out less.")
        return type(self)(table)

    def lookup(self, shards: Shards) -> np.ndarray:
        """The ID for each of the shards' code numbers. A modality that the model never met is LEFT_OUT."""
        ids = pc.index_in(shards.codes["code"], self.table["code"].combine_chunks())
        met = pc.is_in(shards.codes["modality"], pc.unique(self.table["modality"]))
        return pc.coalesce(ids, pc.if_else(met, UNKNOWN, LEFT_OUT).cast(pa.int32())).to_numpy()


def batches_of(events: np.ndarray, budget: int = 1 << 19) -> Iterator[np.ndarray]:
    """Runs of positions that hold about `budget` events each, so that memory follows neither count nor length."""
    ends = np.flatnonzero(np.diff(np.cumsum(events.astype(np.int64) + 32) // budget)) + 1
    for start, end in zip(np.r_[0, ends], np.r_[ends, len(events)], strict=True):
        yield np.arange(start, end)


def _code_counts(shards: Shards, patients: np.ndarray) -> np.ndarray:
    def count(folder: Path) -> None:
        counts = np.zeros(len(shards.codes), np.int64)
        for batch in batches_of(shards.index["events"][patients]):
            counts += np.bincount(shards.read(patients[batch])[:, 1], minlength=len(counts))
        np.save(folder / "counts.npy", counts)

    key = shards.path.name, storage.array_digest(patients)
    return np.load(storage.cached(shards.path.parent, "counts", key, count) / "counts.npy")
