"""The ranked list of people, in words and as a file."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from catchfm import __version__
from catchfm.base.storage import write_json
from catchfm.errors import UserError
from catchfm.report.tables import write_csv

COLUMNS = ("rank", "subject_id", "risk", "flagged", "as_of", "age", "sex", "visits")
STATUSES = ("new", "still", "dropped")
_FURTHER_COLUMN = re.compile(r'"(task|risk_\d+m|status|why_dropped|reason.*)"')


class PatientList(ABC):
    table: pa.Table

    @abstractmethod
    def summary(self) -> str: ...

    @abstractmethod
    def record(self) -> dict[str, Any]:
        """The model, the extract and the day that made the list, with counts. It names nobody."""

    def write(self, file: str | Path) -> None:
        """As CSV, with its record beside it. It replaces an earlier list, and no other file."""
        file = Path(file).expanduser()
        require_replaceable(file)
        write_csv(file, self.table)
        write_json(
            file.with_name(f"{file.name}.json"), {"catchfm": __version__, "written": date.today(), **self.record()}
        )


@dataclass(frozen=True)
class Ranking(PatientList):
    table: pa.Table  # COLUMNS, the risks by horizon, any status, any reasons
    rule: str  # who is flagged, in words
    ineligible: dict[str, int]  # by reason
    codes: dict[str, int]  # the events read, and how many of them the model does not know
    warnings: list[str]  # reasons to doubt the risks, such as people unlike those the model was fitted on
    as_of: date | str  # or `last`
    notes: list[str]  # what else was left out, with counts
    origin: dict[str, Any]  # the model and the extract

    @property
    def counts(self) -> dict[str, int]:
        counts = {"ranked": pc.count(self.table["rank"]).as_py(), "flagged": pc.sum(self.table["flagged"]).as_py()}
        if "status" in self.table.column_names:
            counts |= {status: len(self.table.filter(pc.field("status") == status)) for status in STATUSES}
        return counts

    def summary(self) -> str:
        counts = self.counts
        day = "their last visit" if self.as_of == "last" else self.as_of
        lines = [f"Ranked {counts['ranked']:,} people and flagged {counts['flagged']:,}: {self.rule}."]
        if "new" in counts:
            lines.append("{new:,} are new and {still:,} still listed. {dropped:,} were dropped.".format_map(counts))
        lines.append(f"The list is as of {day}. {sum(self.ineligible.values()):,} were ineligible.")
        lines += [f"  {count:>9,}  {reason}" for reason, count in self.ineligible.items()]
        lines.append(
            f"{self.codes['unknown']:,} of their {self.codes['events']:,} events have codes unknown to the model."
        )
        lines += self.notes
        lines += [f"Warning: {warning}" for warning in self.warnings]
        if self.warnings:
            lines.append(
                "Risks may be off for these people. Check the model on labelled records with `catchfm evaluate`."
            )
        return "\n".join(lines)

    def record(self) -> dict[str, Any]:
        found = {"ineligible": self.ineligible, "codes": self.codes, "notes": self.notes, "warnings": self.warnings}
        return {"as_of": self.as_of, **self.origin, "rule": self.rule, **self.counts, **found}


class TaskRankings(PatientList):
    """The lists of a run's several tasks, one after another. Each has its own ranks and flags."""

    def __init__(self, tasks: dict[str, Ranking]) -> None:
        self.tasks = tasks
        self.as_of = next(iter(tasks.values())).as_of
        self.ineligible = {name: ranking.ineligible for name, ranking in tasks.items()}
        self.warnings = [f"{name}: {warning}" for name, ranking in tasks.items() for warning in ranking.warnings]
        tables = [
            ranking.table.add_column(len(COLUMNS), "task", pa.repeat(name, len(ranking.table)))
            for name, ranking in tasks.items()
        ]
        self.table = pa.concat_tables(tables, promote_options="default")

    @property
    def people_flagged(self) -> int:
        return pc.count_distinct(self.table.filter(self.table["flagged"])["subject_id"]).as_py()

    def summary(self) -> str:
        parts = [f"{name}\n{ranking.summary()}" for name, ranking in self.tasks.items()]
        return "\n\n".join([*parts, f"{self.people_flagged:,} people are flagged for at least one task."])

    def record(self) -> dict[str, Any]:
        tasks = {name: ranking.record() for name, ranking in self.tasks.items()}
        return {"as_of": self.as_of, "people_flagged": self.people_flagged, "tasks": tasks}


def require_replaceable(file: Path) -> None:
    """A list to which someone has added a column is theirs, and no longer one of ours."""
    if file.suffix.lower() != ".csv" or file.is_dir():
        raise UserError(f"The list must go to a .csv file, not {file}.")
    if file.exists() and file.stat().st_size:
        with file.open(encoding="utf-8", errors="replace") as lines:
            names = lines.readline(1 << 16).rstrip("\n").split(",")
        own, further = names[: len(COLUMNS)], names[len(COLUMNS) :]
        if own != [f'"{name}"' for name in COLUMNS] or not all(map(_FURTHER_COLUMN.fullmatch, further)):
            raise UserError(f"{file} exists and is not a list as catchfm wrote it. Choose another name, or remove it.")
