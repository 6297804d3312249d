"""Whom a model was fitted on, so that it is never tested on them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from catchfm.base import storage
from catchfm.data.shards import NO_DAY, Shards
from catchfm.errors import UserError


@dataclass(frozen=True)
class FittedOn:
    """Rows of id_hash, birth_year, sex and pretraining, which marks those whom the pretrained weights have seen.

    Sites may use the same IDs for different people, so a known birth year or sex that differs tells two apart.
    """

    table: pa.Table

    @classmethod
    def of(cls, patients: pa.Table, shards: Shards, pretraining: bool) -> Self:
        """`patients` has subject_id and id_hash."""
        people = _people(patients, shards).drop_columns("subject_id")
        return cls(people.append_column("pretraining", pa.array(np.full(len(people), pretraining))))

    @classmethod
    def load(cls, file: Path) -> Self:
        if not file.exists():
            raise UserError(
                f"{file} is missing, so the patients that this model has seen are unknown. Give its whole run folder."
            )
        try:
            return cls(pq.ParquetFile(file).read())
        except pa.ArrowInvalid:
            raise UserError(f"{file} is damaged. Copy the run's folder again.") from None

    def save(self, file: Path) -> None:
        with storage.atomic(file) as partial:
            pq.write_table(self.table, partial)

    def __add__(self, other: Self) -> Self:
        return type(self)(pa.concat_tables([self.table, other.table]))

    def in_pretraining(self) -> Self:
        return type(self)(self.table.filter(self.table["pretraining"]))

    def inherited(self) -> Self:
        """These patients, as known to any weights that start from this model's."""
        return type(self)(self.table.set_column(3, "pretraining", pa.array(np.ones(len(self.table), bool))))

    def among(self, patients: pa.Table, shards: Shards) -> pa.Array:
        """The subject_id of those `patients` who are here."""
        pairs = _people(patients, shards).join(self.table, "id_hash", join_type="inner", right_suffix="_fitted")
        for name in ("birth_year", "sex"):
            same = pc.field(name) == pc.field(f"{name}_fitted")  # null if either is unknown
            pairs = pairs.filter(same | same.is_null())
        return pc.unique(pairs["subject_id"])


def _people(patients: pa.Table, shards: Shards) -> pa.Table:
    people = shards.index[shards.locate(patients["subject_id"])]
    years = people["birth_day"].astype("datetime64[D]").astype("datetime64[Y]").astype(np.int64) + 1970
    facts = {
        "birth_year": pa.array(years, mask=people["birth_day"] == NO_DAY),
        "sex": pa.array(people["sex"].copy(), mask=people["sex"] == 0),
    }
    return pa.table({"subject_id": patients["subject_id"], "id_hash": patients["id_hash"], **facts})
