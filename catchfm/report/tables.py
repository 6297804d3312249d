"""CSV files that are safe to open in a spreadsheet."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from catchfm.base.storage import atomic


def write_csv(path: Path, table: pa.Table) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Numbers are left as they are."""
    safe = pa.table([_as_text(column) for column in table.columns], _as_text(pa.array(table.column_names)).to_pylist())
    with atomic(path) as partial, partial.open("wb") as file:
        csv.write_csv(safe, file, csv.WriteOptions(quoting_style="needed"))


def _as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.type not in (pa.string(), pa.large_string(), pa.string_view()):
        return column
    column = column.cast(pa.large_string())
    # A MEDS subject_id may be negative, and must still join with its source.
    number = pc.match_substring_regex(column, r"^-\d+(\.\d+)?$")
    return pc.if_else(number, column, pc.replace_substring_regex(column, r"^(\s*[=+@-]|[\t\r])", r"'\1"))
