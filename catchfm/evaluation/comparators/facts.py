"""What is known of each cohort row's person at its prediction time."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from catchfm.errors import UserError, unknown
from catchfm.evaluation.comparators.values import Values, known_until, latest, microseconds
from catchfm.sources.codes import attribute_name
from catchfm.sources.events import ATTRIBUTE, Events


@dataclass
class Facts:
    rows: pa.Table
    events: Events
    matching: Callable[[list[str]], list[str]]  # from a list of codes, as a task writes it, to the dataset's own
    undated: set[str] = field(default_factory=set)  # the names that were read, of those that have no dates

    def values(self, name: str) -> tuple[Values, Values]:
        """Those of the rows, and all that the records hold. An attribute is preferred, as it may have dates."""
        if name == "age":
            ages = Values(np.floor(self.rows["age"].to_numpy()), pa.nulls(len(self.rows), pa.string()))
            return ages, ages
        table, values = self._attribute(name) if name in self._attributes else self._person_column(name)
        if table["time"].null_count == len(table):
            self.undated.add(name)
        return values.take(self._latest(table)), values

    def has_any(self, codes: list[str]) -> np.ndarray:
        return self._latest(self._events_of(self.matching(codes))) >= 0

    @property
    def _attributes(self) -> list[str]:
        codes = self.events.codes["code"]
        return [code.removeprefix(ATTRIBUTE) for code in codes.filter(pc.starts_with(codes, ATTRIBUTE)).to_pylist()]

    def _attribute(self, name: str) -> tuple[pa.Table, Values]:
        table = self._events_of([ATTRIBUTE + name])
        numbers, categories = (
            table[column].combine_chunks().cast(kind) if column in table.column_names else pa.nulls(len(table), kind)
            for column, kind in (("numeric_value", pa.float32()), ("text_value", pa.string()))
        )
        # By way of its text, the float32 nearest to 0.1 equals a rule's 0.1.
        return table, Values(numbers.cast(pa.string()).cast(pa.float64()).to_numpy(zero_copy_only=False), categories)

    def _person_column(self, name: str) -> tuple[pa.Table, Values]:
        people = self.events.people
        if people is None:
            raise UserError(f"It reads {name}, which is no attribute of these records: see data.people.")
        columns = {attribute_name(column): column for column in people.column_names if column != "subject_id"}
        if name not in columns:
            raise unknown("person column", name, {"age", *columns, *self._attributes})
        table = pa.table({"subject_id": people["subject_id"], "time": pa.nulls(len(people), pa.timestamp("us"))})
        return table, Values.read(people[columns[name]])

    def _events_of(self, codes: list[str]) -> pa.Table:
        wanted = pa.array(codes, pa.string())
        batches = (batch for file in self.events.files for batch in pq.ParquetFile(file).iter_batches())
        return pa.Table.from_batches([batch.filter(pc.is_in(batch["code"], wanted)) for batch in batches])

    def _latest(self, table: pa.Table) -> np.ndarray:
        entries = table["subject_id"].to_numpy(), microseconds(table["time"])
        return latest(*entries, self.rows["subject_id"].to_numpy(), known_until(self.rows))
