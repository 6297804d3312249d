"""The database in which a cohort is built."""

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from catchfm.base.database import connect
from catchfm.cohort.config import CohortConfig
from catchfm.errors import UserError
from catchfm.sources.checks.span import Span
from catchfm.sources.config import DataConfig
from catchfm.sources.events import Events

EVENTS = "read_parquet($event_files, hive_partitioning = false)"
OPEN_COVER = "DATE '9999-12-31'"  # the end of a period that has none


@dataclass(frozen=True)
class CohortDatabase:
    """Runs SQL in which `$name` is a key of the config, a fact about the data, or a keyword argument."""

    connection: duckdb.DuckDBPyConnection
    events: Events
    config: CohortConfig
    span: Span
    files: list[Path]  # of all the events, or of one partition

    @property
    def end(self) -> date | None:
        """None where each patient's dates are shifted, and follow-up is their own."""
        return self.span.end

    @property
    def is_before_test(self) -> bool:
        """Whether this is the period up to cohort.test_from, which knows not even of a later death or end of cover."""
        return self.config.test_from == str(self.end)

    @property
    def first_time(self) -> date:
        """The earliest t of any row."""
        return (
            date.fromisoformat(self.config.test_from) if self.config.test_from and not self.is_before_test else date.min
        )

    @property
    def seen_within_months(self) -> int:
        usual = 60 if self.span.has_cover else 24
        return min(self.config.seen_within_months or usual, self.config.history_months)

    @cached_property
    def event_files(self) -> list[str]:
        return [glob.escape(str(file)) for file in self.files]

    def run(self, sql: str, **values: object) -> duckdb.DuckDBPyConnection:
        return self.connection.execute(sql, self._bind(sql, values))

    def _bind(self, sql: str, values: dict[str, object]) -> dict[str, object]:
        known = {
            **vars(self.config),
            "event_files": self.event_files,
            "seen_within_months": self.seen_within_months,
            "first_time": self.first_time,
            "end": self.end or date.max,
            "outcomes_from": date.fromisoformat(self.events.info.get("outcomes_from") or "0001-01-01"),
            **values,
        }
        return {name: known[name] for name in re.findall(r"\$(\w+)", sql)}

    def create(self, table: str, sql: str, **values: object) -> None:
        self.run(f"CREATE OR REPLACE TABLE {table} AS {sql}", **values)

    def table(self, sql: str, **values: object) -> pa.Table:
        return self.connection.sql(sql, params=self._bind(sql, values)).to_arrow_table()

    def records(self, sql: str, **values: object) -> list[dict[str, Any]]:
        return self.table(sql, **values).to_pylist()

    def value(self, sql: str, **values: object) -> Any:
        return self.run(sql, **values).fetchall()[0][0]

    def read(self, view: str, *files: Path) -> None:
        """Create a view of these Parquet files."""
        names = [glob.escape(str(file)) for file in files]
        self.connection.read_parquet(names, hive_partitioning=False).create_view(view)

    def write(self, sql: str, file: Path) -> None:
        self.run(f"COPY ({sql}) TO $file (FORMAT parquet)", file=str(file))


@contextmanager
def open_database(
    events: Events, data: DataConfig, config: CohortConfig, scratch: Path, files: list[Path] | None = None
) -> Iterator[CohortDatabase]:
    with connect(scratch, data.memory_gb) as connection:
        try:
            yield CohortDatabase(connection, events, config, Span(events, data), files or events.files)
        except duckdb.OutOfMemoryException:
            raise UserError(f"The cohort needs more than data.memory_gb={data.memory_gb}: raise it.") from None
