"""A database's tables, read through ADBC in batches and within one snapshot."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from catchfm.base import urls
from catchfm.errors import UserError, unknown
from catchfm.sources.config import DataConfig
from catchfm.sources.tables import queries
from catchfm.sources.tables.block import RowBlock
from catchfm.sources.tables.columns import checked_places
from catchfm.sources.tables.drivers import DRIVERS
from catchfm.sources.tables.files import File, table_of
from catchfm.sources.tables.recipe import TableSpec

_NUMBER_TYPE = re.compile(r"((tiny|small|big)?int(eger|\d)?|real|double|float|numeric|decimal)\b")


@dataclass(frozen=True, kw_only=True)
class Relation(File):
    """A table or a view. To a recipe it is a file of that name."""

    warehouse: "Warehouse"
    schema: str
    table: str
    types: dict[str, str] = field(default_factory=dict, compare=False)  # of its columns, in their order
    can_lock: bool

    def __str__(self) -> str:
        return f"{self.schema}.{self.table}"

    @property
    def size(self) -> int:
        return 1  # not known before it is read

    @property
    def sql(self) -> str:
        return f"{queries.name(self.schema)}.{queries.name(self.table)}"

    def is_called(self, name: str) -> bool:
        return name.casefold() in (self.table.casefold(), str(self).casefold())

    def blocks(self, table: TableSpec) -> Iterator[RowBlock]:
        names = list(self.types)
        headers = {column: names[place] for column, place in checked_places(names, table, self).items()}
        wanted = list(dict.fromkeys(headers.values()))
        numbered = {
            headers[each]
            for each in table.code_columns
            if _NUMBER_TYPE.match(self.types.get(headers.get(each, ""), ""))
        }
        row = 1
        for batch in self.warehouse.batches(self, wanted):
            values = dict(zip(wanted, batch.columns, strict=True))
            if filled := sorted(name for name in numbered if values[name].null_count < len(batch)):
                raise UserError(
                    f"Column {filled[0]} of {self} holds codes as numbers, which makes 01570 and 1570 one code: "
                    "load it again as text."
                )
            columns = {column: values[name] for column, name in headers.items()}
            yield RowBlock(columns, row + np.arange(len(batch)), headers=headers)
            row += len(batch)


class Warehouse:
    """One connection, which reads one table at a time."""

    def __init__(self, data: DataConfig) -> None:
        self.url = str(data.path)
        self._data = data
        scheme = str(urls.scheme(self.url)).partition("+")[0]  # SQLAlchemy's URLs name its driver after a +
        if scheme not in DRIVERS:
            raise unknown("kind of URL in data.path", scheme, [*DRIVERS, "s3"])
        self._driver = DRIVERS[scheme]
        try:
            dbapi: Any = import_module(f"adbc_driver_{self._driver.name}.dbapi")
        except ImportError:
            raise UserError(f"data.path needs its driver: pip install adbc-driver-{self._driver.name}.") from None
        self._errors = dbapi.Error, pa.ArrowException, OSError, UnicodeError
        try:
            uri = self._driver.uri(urls.with_secrets(self.url).partition("://")[2])
            self._connection = dbapi.connect(uri, autocommit=True)
        except self._errors as error:
            raise UserError(
                f"{self.url} cannot be opened{urls.reason(error, self.url)}: check data.path and the password."
            ) from None
        self._cursor = self._connection.cursor()

    def close(self) -> None:
        for opened in (self._cursor, self._connection):
            with suppress(*self._errors):
                opened.close()

    def find(self, tables: dict[str, TableSpec]) -> tuple[dict[str, list[File]], list[File], list[str]]:
        """The relations of each of a recipe's tables, that of data.people, and the names of those left over."""
        relations = self._relations()
        people: list[File] = []
        if self._data.people_table:
            people.append(_named(self._data.people_table, relations, "data.people"))
        chosen = [_named(name, relations, "data.tables") for name in self._data.tables]
        found: dict[str, list[File]] = {name: [] for name in tables}
        unused = []
        for relation in dict.fromkeys(chosen or relations):
            if relation in people:
                continue
            if name := _table_of(relation, tables):
                found[name].append(relation)
            else:
                unused.append(str(relation))
        if not chosen:
            _refuse_copies(found)
        return found, people, unused

    @contextmanager
    def snapshot(self, files: list[File]) -> Iterator[None]:
        """What is read of these in the block is as it was at one moment. The connection ends with the block."""
        lockable = [file for file in files if isinstance(file, Relation) and file.can_lock]
        with self._explained("the tables"):
            for statement in self._driver.begin:
                self._execute(statement)
            if self._driver.lock and lockable:
                self._execute(self._driver.lock.format(", ".join(relation.sql for relation in lockable)))
        yield
        with self._explained("the tables"):
            self._execute("ROLLBACK")
        self.close()

    def batches(self, relation: Relation, columns: list[str]) -> Iterator[pa.RecordBatch]:
        casts = (self._driver.casts.get(relation.types[name], self._driver.other_cast) for name in columns)
        selected = [f"{cast.format(queries.name(columns[place]))} AS c{place}" for place, cast in enumerate(casts)]
        with self._explained(str(relation)):
            self._cursor.adbc_statement.set_options(**self._driver.batch_size)
            self._cursor.execute(f"SELECT {', '.join(selected)} FROM {relation.sql}")
            yield from self._cursor.fetch_record_batch()

    def _relations(self) -> list[Relation]:
        """Those of data.schema. A partition is read through its table."""
        with self._explained("the list of tables"):
            self._cursor.execute(self._driver.catalog)
            rows = self._cursor.fetchall()
        schemas = {schema for schema, _, _, _, is_default, *_ in rows if is_default}
        if self._data.schema:
            present = {row[0] for row in rows}
            schemas = {_schema(name.strip(), present) for name in self._data.schema.split(",")}
        relations: dict[tuple[str, str], Relation] = {}
        for schema, table, column, kind, _, can_lock, parents_schema in rows:
            if schema in schemas and parents_schema not in schemas:
                new = Relation(Path(table), warehouse=self, schema=schema, table=table, can_lock=can_lock)
                relations.setdefault((schema, table), new).types[column] = kind
        return list(relations.values())

    def _execute(self, statement: str) -> None:
        self._cursor.executescript(statement)

    @contextmanager
    def _explained(self, what: str) -> Iterator[None]:
        """The server's own message may quote a row."""
        try:
            yield
        except self._errors as error:
            if not self._is_connected():
                raise UserError(
                    f"The connection to {self.url} was lost while reading {what}, and nothing was kept: "
                    "run the command again."
                ) from None
            state = getattr(error, "sqlstate", None)
            raise UserError(
                f"{self.url} failed to give {what}{f' (SQLSTATE {state})' if state else ''}: "
                "check that this user may select all of it, and that no time limit stops the query."
            ) from None

    def _is_connected(self) -> bool:
        with suppress(*self._errors):
            self._cursor.close()
            self._cursor = self._connection.cursor()
            self._execute("ROLLBACK")
        with suppress(*self._errors):
            self._execute("SELECT 1")
            return True
        return False


def _schema(name: str, present: set[str]) -> str:
    for spelt in (name, name.lower(), name.upper()):
        if spelt in present:
            return spelt
    raise unknown("schema in data.schema", name, present)


def _named(name: str, relations: list[Relation], key: str) -> Relation:
    found = [relation for relation in relations if relation.is_called(name)]
    if not found:
        raise unknown(f"table in {key}", name, (relation.table for relation in relations))
    if len(found) > 1:
        raise UserError(f"{name} in {key} could be {found[0]} or {found[1]}: write it with its schema.")
    return found[0]


def _table_of(relation: Relation, tables: dict[str, TableSpec]) -> str | None:
    """By its name, or by that of a file which it could have been loaded from."""
    same_name = (name for name in tables if relation.is_called(name))
    as_files = (table_of(relation.table + suffix, tables) for suffix in (".csv", ".parquet", ""))
    return next(same_name, None) or next(filter(None, as_files), None)


def _refuse_copies(found: dict[str, list[File]]) -> None:
    """Beside person, a person_2019 is more often an old copy than a further part."""
    for name, relations in found.items():
        names = [relation.path.name.casefold() for relation in relations]
        if len(names) > 1 and (name.casefold() in names or len(set(names)) < len(names)):
            raise UserError(
                f"Both {relations[0]} and {relations[1]} could hold the table {name}, and one may be an old copy: "
                "list all the tables to read in data.tables."
            )
