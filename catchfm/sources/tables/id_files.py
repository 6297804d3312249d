"""Reads a user's file that says something of each of some people, such as an earlier list."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from catchfm.errors import UserError
from catchfm.sources.events import Events
from catchfm.sources.ids import canonical_ids, require_exact
from catchfm.sources.tables.files import File
from catchfm.sources.tables.formats import read_blocks
from catchfm.sources.tables.recipe import TableSpec
from catchfm.sources.tables.staging import as_text

_ID_HEADERS = ["subjectid", "source_id", "member_id", "patient_id", "person_id", "mrn", "id"]


def read_id_file(
    path: Path, required: list[str], optional: list[str], aliases: dict[str, list[str]] | None = None
) -> pa.Table:
    """subject_id, spelt as the source's IDs are, and those of the other columns that the file has. All are text."""
    if not path.is_file():
        raise UserError(f"There is no file at {path}.")
    aliases = {"subject_id": _ID_HEADERS, **(aliases or {})}
    spec = TableSpec(text=["subject_id", *required, *optional], optional=optional, aliases=aliases)
    parts = [pa.table({name: pa.array([], pa.string()) for name in ("subject_id", *required)})]
    for block in read_blocks(File(path), spec, "utf-8"):
        if len(block.lines):
            require_exact(block.columns["subject_id"], str(path))
            columns = {name: as_text(values) for name, values in block.columns.items()}
            parts.append(pa.table(columns | {"subject_id": listed_ids(columns["subject_id"], str(path))}))
    return pa.concat_tables(parts, promote_options="default").filter(pc.field("subject_id").is_valid())


def listed_ids(shown: pa.Array, where: str) -> pa.Array:
    """The source's IDs, from those of a list. An apostrophe there keeps a spreadsheet from running one as a formula."""
    return canonical_ids(pc.replace_substring_regex(as_text(shown), r"^'(\s*[=+@-])", r"\1"), where)


def require_known_ids(named: pa.Array, events: Events, path: Path) -> None:
    """Refuse a file's distinct IDs if they cannot mean these people. A spreadsheet turns the ID 007 into 7."""
    known = pq.ParquetFile(events.subject_ids_file).read(["source_id"])["source_id"]
    unknown = named.filter(pc.invert(pc.is_in(named, known)))
    padded = known.filter(pc.starts_with(known, "0"))
    if lost_zeros := pc.is_in(unknown, pc.utf8_ltrim(padded, "0")).true_count:
        raise UserError(f"{lost_zeros:,} IDs in {path} have lost their leading zeros: export that column as text.")
    if len(named) and len(unknown) == len(named):
        raise UserError(f"None of the {len(named):,} people in {path} is in the records: give the source's own IDs.")


def of_task(rows: pa.Table, task: str) -> pa.Table:
    """The rows for that task or for all, if they have a column `task`."""
    if "task" not in rows.column_names:
        return rows
    return rows.filter(pc.field("task").is_null() | (pc.utf8_lower(pc.field("task")) == task.lower()))
