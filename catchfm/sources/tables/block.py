"""What the reader of each file format is asked for, and what it gives."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from catchfm.errors import UserError
from catchfm.sources.tables.files import File
from catchfm.sources.tables.recipe import Table

BLOCK_BYTES = 1 << 24
BLOCK_ROWS = 1 << 18


@dataclass(frozen=True)
class Block:
    columns: dict[str, pa.Array]  # under the recipe's names
    lines: np.ndarray  # the line of each row, or its number where the format has no lines
    skipped: int = 0  # empty lines and repeated headers


def places(header: Iterable[str], table: Table) -> dict[str, list[int]]:
    """Where each of the table's columns is in a header, whatever its letter case and spacing."""
    names = [_plain(name) for name in header]
    found = {}
    for column in table.columns:
        if present := [name for name in map(_plain, table.names(column)) if name in names]:
            found[column] = [place for place, name in enumerate(names) if name == present[0]]
    return found


def checked_places(header: Iterable[str], table: Table, file: File) -> dict[str, int]:
    found = places(header, table)
    if missing := [column for column in table.columns if column not in found and column not in table.optional]:
        names = ", ".join(" or ".join(table.names(column)) for column in missing[:5])
        keys = " ".join(f"data.columns.{column}=NAME" for column in missing[:5])
        raise UserError(f"{file} has no column {names}: if it has another name, set {keys}.")
    if twice := [column for column, where in found.items() if len(where) > 1]:
        raise UserError(f"{file} has more than one column {twice[0]}: remove or rename the others.")
    return {column: where[0] for column, where in found.items()}


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().strip('\ufeff"').strip()).casefold()
