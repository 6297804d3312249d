"""The ranked list of people, in words and as a file."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from catchfm.errors import UserError
from catchfm.report.tables import write_csv

COLUMNS = ("rank", "subject_id", "risk", "flagged", "as_of", "age", "sex", "visits")


@dataclass(frozen=True)
class Ranking:
    table: pa.Table  # COLUMNS, then any reasons
    rule: str  # who is flagged, in words
    ineligible: dict[str, int]  # by reason
    codes: dict[str, int]  # the events read, and how many of them the model does not know
    warnings: list[str]  # reasons to doubt the risks, such as people unlike those the model was fitted on
    as_of: date | str  # or `last`
    ignored: int  # further events, which the model is not given

    def summary(self) -> str:
        flagged = pc.sum(self.table["flagged"]).as_py()
        day = "their last visit" if self.as_of == "last" else self.as_of
        lines = [f"Ranked {len(self.table):,} people and flagged {flagged:,}: {self.rule}."]
        lines.append(f"The list is as of {day}. {sum(self.ineligible.values()):,} were ineligible.")
        lines += [f"  {count:>9,}  {reason}" for reason, count in self.ineligible.items() if count]
        lines.append(
            f"{self.codes['unknown']:,} of their {self.codes['events']:,} events have codes unknown to the model."
        )
        if self.ignored:
            lines.append(
                f"{self.ignored:,} more are ignored: the model knows no code of their modality, or a map omits them."
            )
        lines += [f"Warning: {warning}" for warning in self.warnings]
        if self.warnings:
            lines.append(
                "Risks may be off for these people. Check the model on labelled records with `catchfm evaluate`."
            )
        return "\n".join(lines)

    def write(self, file: str | Path) -> None:
        """As CSV. It replaces an earlier list, and no other file."""
        file = Path(file).expanduser()
        require_replaceable(file)
        write_csv(file, self.table)


def require_replaceable(file: Path) -> None:
    """A list to which someone has added a column is theirs, and no longer one of ours."""
    if file.suffix.lower() != ".csv" or file.is_dir():
        raise UserError(f"The list must go to a .csv file, not {file}.")
    if file.exists() and file.stat().st_size:
        with file.open(encoding="utf-8", errors="replace") as lines:
            names = lines.readline(1 << 16).rstrip("\n").split(",")
        own, further = names[: len(COLUMNS)], names[len(COLUMNS) :]
        if own != [f'"{name}"' for name in COLUMNS] or not all(name.startswith('"reason') for name in further):
            raise UserError(f"{file} exists and is not a list as catchfm wrote it. Choose another name, or remove it.")
