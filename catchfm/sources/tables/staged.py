"""A recipe's tables once they are staged: DuckDB's views of them, and the slices that jobs take."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from catchfm.base import storage
from catchfm.base.database import connect
from catchfm.base.partitions import grouped
from catchfm.errors import FULL_DISK, UserError, is_full_disk
from catchfm.sources.config import DataConfig
from catchfm.sources.tables import queries
from catchfm.sources.tables.recipe import Recipe
from catchfm.sources.tables.staging import staged_schema

Connection = duckdb.DuckDBPyConnection


class Slice(NamedTuple):
    """Some of a table's rows. The condition is put on the recipe's results, so its SQL still sees the whole table."""

    table: str
    where: str
    rows: int
    is_first: bool


@dataclass
class StagedTables:
    """It can be sent to a worker, which then opens a connection of its own."""

    recipe: Recipe
    data: DataConfig
    folder: Path  # all that the recipe's SQL may open lies below it
    files: dict[str, dict[Path, int]] = field(default_factory=dict)  # each table's, with their rows
    filled: dict[str, set[str]] = field(default_factory=dict)  # the columns that hold anything
    _open: Connection | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_open": None}

    def write_columns(self) -> None:
        """An empty file for each table gives its columns."""
        for name, table in self.recipe.tables.items():
            with storage.atomic(self._columns_file(name)) as file:
                pq.write_table(staged_schema(table).empty_table(), file)

    @contextmanager
    def connected(self) -> Iterator[Connection]:
        """With every view of the recipe."""
        if self._open:
            with explained(self.data):
                yield self._open
            return
        with connect(self.folder, self.data.memory_gb, confined=True) as db, explained(self.data):
            db.execute("SET preserve_insertion_order = false")
            db.execute(queries.SUBJECT_ID)
            tables = self.recipe.tables
            looked_up = {lookup.table for table in tables.values() for lookup in table.lookups.values()}
            for name, table in tables.items():
                self.define(db, name)
                db.execute(queries.rows_view(name, self.recipe))
                db.execute(queries.ids_view(name, self.recipe))
                if table.key:
                    db.execute(queries.by_key_view(name, table.columns if name in looked_up else []))
            yield db

    @contextmanager
    def kept_open(self) -> Iterator[Connection]:
        """The jobs of this process share the connection."""
        with self.connected() as self._open:
            try:
                yield self._open
            finally:
                self._open = None

    def define(self, db: Connection, name: str) -> None:
        """Create that table's view of its files as they are now."""
        columns = staged_schema(self.recipe.tables[name])
        empty = [column for column in columns if column.name not in self.filled.get(name, ())]
        kinds = {column.name: "VARCHAR" if column.type == pa.string() else "TIMESTAMP" for column in empty}
        files = self.files.get(name) or [self._columns_file(name)]
        db.execute(queries.staged_views(name, [glob.escape(str(file.resolve())) for file in files], kinds))

    def pieces(self, names: list[str]) -> list[list[Slice]]:
        """These tables' rows, with about a partition's worth for each job."""
        slices = [each for name in names for each in self._slices(name)]
        groups = grouped([each.rows for each in slices], self.data.partition_events)
        return [slices[group.start : group.stop] for group in groups]

    def _slices(self, name: str) -> list[Slice]:
        """Each job reads the tables that this one is joined to, so a slice is never smaller than those."""
        table = self.recipe.tables[name]
        joined = {table.parent, *(lookup.table for lookup in table.lookups.values())}
        size = max(self.data.partition_events, sum(sum(self.files.get(str(each), {}).values()) for each in joined))
        rows = list(self.files[name].values())
        if sum(rows) <= size:
            return [Slice(name, "true", sum(rows), True)]
        found = []
        for group in grouped(rows, size):
            last = group[-1]  # only that one can be large
            if rows[last] <= size:
                found.append((f"_file BETWEEN {group[0]} AND {last}", sum(rows[each] for each in group)))
                continue
            if len(group) > 1:
                found.append((f"_file BETWEEN {group[0]} AND {last - 1}", sum(rows[group[0] : last])))
            for start in range(0, rows[last], size):
                end = min(start + size, rows[last])
                found.append((f"_file = {last} AND _row BETWEEN {start} AND {end - 1}", end - start))
        return [Slice(name, where, count, number == 0) for number, (where, count) in enumerate(found)]

    def _columns_file(self, name: str) -> Path:
        return self.folder / f"columns-{list(self.recipe.tables).index(name)}.parquet"


def define_ids(db: Connection, files: list[Path]) -> None:
    """Create `_ids` from the files of `queries.list_ids`."""
    names = [glob.escape(str(file.resolve())) for file in files]
    db.read_parquet(names, hive_partitioning=False).create_view("_ids")


@contextmanager
def explained(data: DataConfig) -> Iterator[None]:
    """Only the messages of DuckDB that come before any row is read are safe to show."""
    try:
        yield
    except (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException) as error:
        raise UserError(f"The SQL in the recipe {data.source} is wrong: {str(error).splitlines()[0]}") from None
    except (duckdb.Error, OSError, pa.ArrowException) as error:
        if "Out of Memory" in str(error):
            raise UserError(f"data.memory_gb={data.memory_gb} is too little for these tables: raise it.") from None
        if is_full_disk(error):
            raise UserError(FULL_DISK) from None
        raise UserError(
            f"The SQL in the recipe {data.source} failed on the data ({type(error).__name__}): "
            "list date columns under dates, and use try_cast for numbers."
        ) from None
