"""What a list owes to the months before: who was already screened, and who was on the last list."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from catchfm.errors import UserError
from catchfm.sources.events import Events
from catchfm.sources.tables.id_files import of_task, read_id_file, require_known_ids

EXCLUDED = "in the file of --exclude"
_TRUE, _FALSE = ("true", "t", "yes", "y", "1", "1.0"), ("false", "f", "no", "n", "0", "0.0")


@dataclass(frozen=True)
class NamedPeople:
    """Those whom a file names: if it has the column `flagged`, only the flagged, and if `task`, each for that task."""

    path: Path
    rows: pa.Table

    @classmethod
    def read(cls, path: Path) -> Self:
        rows = read_id_file(path, [], ["flagged", "task"])
        if "flagged" in rows.column_names:
            flags = pc.utf8_lower(rows["flagged"]).fill_null("false")
            if unclear := pc.sum(pc.invert(pc.is_in(flags, pa.array([*_TRUE, *_FALSE])))).as_py():
                raise UserError(f"Column flagged of {path} has {unclear:,} values that are neither true nor false.")
            rows = rows.filter(pc.is_in(flags, pa.array(_TRUE)))
        return cls(path, rows)

    def of_task(self, task: str) -> pa.Array:
        return of_task(self.rows, task)["subject_id"].unique()

    def require_known(self, events: Events, tasks: list[str]) -> None:
        """Refuse a file that cannot mean these people or tasks."""
        named = self.rows["subject_id"].unique()
        require_known_ids(named, events, self.path)
        if len(named) and not any(len(self.of_task(task)) for task in tasks):
            raise UserError(f"Column task of {self.path} names none of this run's tasks: {', '.join(tasks)}.")


def with_status(table: pa.Table, flagged_before: pa.Array, ineligible: pa.Table) -> pa.Table:
    """The list with `status` and `why_dropped`, and a last row for each who was flagged and is no longer eligible.

    `ineligible` has the source_id and the reason of everyone in the records who is not on the list.
    """
    was_flagged = pc.is_in(table["subject_id"], flagged_before)
    nothing = pa.scalar(None, pa.string())
    is_dropped = pc.and_not(was_flagged, table["flagged"])
    status = pc.if_else(
        table["flagged"], pc.if_else(was_flagged, "still", "new"), pc.if_else(is_dropped, "dropped", nothing)
    )
    table = table.append_column("status", status)
    table = table.append_column("why_dropped", pc.if_else(is_dropped, "risk below the cut", nothing))

    gone = flagged_before.filter(pc.invert(pc.is_in(flagged_before, table["subject_id"]))).sort()
    reasons = ineligible["reason"].cast(pa.string()).take(pc.index_in(gone, ineligible["source_id"]))
    columns = {
        "subject_id": gone,
        "flagged": pa.repeat(False, len(gone)),
        "status": pa.repeat("dropped", len(gone)),
        "why_dropped": reasons.fill_null("not in the records"),
    }
    return pa.concat_tables([table, pa.table(columns)], promote_options="permissive")
