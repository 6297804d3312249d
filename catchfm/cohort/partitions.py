"""Runs the steps that read events on each partition of the patients, and gathers the tables that they make."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from catchfm.base import storage
from catchfm.base.partitions import Work
from catchfm.cohort.config import CohortConfig
from catchfm.cohort.database import CohortDatabase, open_database
from catchfm.sources.config import DataConfig
from catchfm.sources.events import Events

Result = TypeVar("Result")


def by_partition(
    db: CohortDatabase,
    work: Work,
    step: Callable[[CohortDatabase], Result],
    needs: Sequence[str],
    makes: Mapping[str, str],
) -> list[Result]:
    """`step` sees a partition's events, and the tables that it `needs`: of one with a column `part`, its own rows.

    Each table that it `makes` is then here, with the rows of all partitions, sorted by the columns given for it.
    """
    partitions = db.events.partitions
    if len(partitions) == 1 and not work.scheduler:
        return [step(db)]
    with storage.temporary(work.folder) as needed:
        for table in needs:
            order = "ORDER BY part" if _is_partitioned(db, table) else ""
            db.write(f"FROM {table} {order}", needed / f"{table}.parquet")
        job = _Job(Events(db.events.path), db.span.data, db.config, step, needed, list(makes))
        parts = work.map("Reading partitions", job, list(enumerate(partitions)))
    for table, order in makes.items():
        db.read("gathered", *(part.folder / f"{table}.parquet" for part in parts))
        db.create(table, f"FROM gathered ORDER BY {order}" if order else "FROM gathered")
    return [part.result() for part in parts]


def create_by_partition(
    db: CohortDatabase, work: Work, table: str, sql: str, needs: Sequence[str], **values: object
) -> None:
    """As `db.create`, for a query in which no row depends on more than one patient."""
    by_partition(db, work, partial(_create, table, sql, values), needs, {table: ""})


def _create(table: str, sql: str, values: dict[str, object], db: CohortDatabase) -> None:
    db.create(table, sql, **values)


@dataclass(frozen=True)
class _Job(Generic[Result]):
    events: Events
    data: DataConfig
    config: CohortConfig
    step: Callable[[CohortDatabase], Result]
    needed: Path
    makes: list[str]

    def __call__(self, partition: tuple[int, list[Path]], folder: Path) -> Result:
        number, files = partition
        with open_database(self.events, self.data, self.config, folder, files) as db:
            for file in self.needed.iterdir():
                db.read("needed", file)
                db.create(
                    file.stem, f"FROM needed WHERE part = {number}" if _is_partitioned(db, "needed") else "FROM needed"
                )
            result = self.step(db)
            for table in self.makes:
                db.write(f"FROM {table}", folder / f"{table}.parquet")
        return result


def _is_partitioned(db: CohortDatabase, table: str) -> bool:
    return "part" in db.connection.sql(f"FROM {table}").columns
