"""Holds the cells of a column to the limits on their length."""

import pyarrow as pa
import pyarrow.compute as pc

from catchfm.base.limits import CELL_BYTES, require_within

_TEXT = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def longest_bytes(cells: pa.Array) -> int:
    """0 for a column that is not text."""
    distinct = cells.dictionary if pa.types.is_dictionary(cells.type) else cells
    return (pc.max(pc.binary_length(distinct)).as_py() or 0) if distinct.type in _TEXT else 0


def require_short_cells(cells: pa.Array, where: str) -> None:
    require_within(longest_bytes(cells), CELL_BYTES, "bytes", f"{where} has a cell of", "shorten it, or leave it out")
