"""Finds the separator and the column names of a text file, in its header or from the order of its columns."""

import codecs
import csv
import re
from contextlib import suppress
from dataclasses import dataclass

from catchfm.base.limits import HEADER_BYTES, require_within
from catchfm.errors import UserError
from catchfm.sources.tables.columns import places
from catchfm.sources.tables.files import File
from catchfm.sources.tables.recipe import TableSpec

_SEPARATORS = ",;\t|"
_OPENING_BYTES = 2 * HEADER_BYTES
_TITLE_LINES = 50
_SAMPLE_LINES = 1000
NOTHING = ["", ".", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "\\N", "NaN", "nan", "NaT", "<NA>"]


@dataclass(frozen=True)
class Header:
    line: int  # 0 where the file has none
    separator: str
    names: list[str]


def find_header(file: File, table: TableSpec, encoding: str) -> Header | None:
    """The first of the opening lines that names every required column, or else the one that names the most."""
    best, most = None, 0
    for number, line in enumerate(opening_lines(file, encoding)[:_TITLE_LINES], 1):
        advice = "export fewer columns, and check that its lines have ends"
        require_within(len(line.encode()), HEADER_BYTES, "bytes", f"{file} opens with a header or a line of", advice)
        for separator in _SEPARATORS:
            names = _fields(line, separator, table)
            is_split = len(names) > 1 or len(table.required_columns) == 1
            if is_split and (named := len(places(names, table))) > most:
                best, most = Header(number, separator, names), named
        if best and table.required_columns and places(best.names, table).keys() >= set(table.required_columns):
            break
    return best


def infer_header(file: File, table: TableSpec, encoding: str) -> Header:
    """The one of the table's column orders that has the file's number of columns, and suits their values."""
    lines = [line for line in opening_lines(file, encoding) if line.strip()]
    fitting = []
    for separator in _SEPARATORS:
        rows = [_fields(line, separator, table) for line in lines]
        whole = [row for row in rows if len(row) == len(rows[0])]
        values = list(zip(*whole, strict=True))
        orders = [_names(order) for order in table.orders]
        fitting += [Header(0, separator, names) for names in orders if _suits(names, values, table.shapes)]
    if len(fitting) != 1:
        how_many = "more than one" if fitting else "none"
        raise UserError(
            f"{file} has no header, and its columns fit {how_many} of the orders that this table may have: "
            f"add a header, or set data.encoding if the file is not {encoding}."
        )
    return fitting[0]


def opening_lines(file: File, encoding: str) -> list[str]:
    with file.open() as stream:
        start = stream.read(_OPENING_BYTES)
    try:
        text = codecs.decode(start, encoding, errors="replace").removeprefix("\ufeff")
    except LookupError:
        raise UserError(f"data.encoding={encoding} is not an encoding: try utf-8, utf-16, cp950 or cp1252.") from None
    return re.split(r"\r\n|\r|\n", text, maxsplit=_SAMPLE_LINES)[:_SAMPLE_LINES]


def _fields(line: str, separator: str, table: TableSpec) -> list[str]:
    if table.unquoted_tabs and separator == "\t":
        return [field.strip('"') for field in line.split(separator)]
    with suppress(csv.Error):  # one very long field, so this is not the separator
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return []


def _names(order: str) -> list[str]:
    """In an order, a number stands for that many columns which are not read."""
    return [name for word in order.split() for name in ([""] * int(word) if word.isdigit() else [word])]


def _suits(names: list[str], values: list[tuple[str, ...]], shapes: dict[str, str]) -> bool:
    if len(names) != len(values):
        return False
    for name, column in zip(names, values, strict=True):
        filled = {value.strip() for value in column} - set(NOTHING)
        for names_like, shape in shapes.items():
            if re.search(names_like, name) and not all(re.fullmatch(shape, value) for value in filled):
                return False
    return True
