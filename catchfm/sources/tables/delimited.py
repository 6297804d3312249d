"""CSV with any usual separator, and with or without lines above its header."""

import codecs
import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from catchfm.errors import UserError
from catchfm.sources.tables.block import BLOCK_BYTES, Block, checked_places, places
from catchfm.sources.tables.files import File
from catchfm.sources.tables.recipe import Table

_SEPARATORS = ",;\t|"
_TITLE_LINES = 50


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    names: list[str]


def find_header(file: File, table: Table, encoding: str) -> Header | None:
    """The first of the opening lines that names the most of the table's columns."""
    with file.open() as stream:
        start = stream.read(1 << 16)
    try:
        lines = re.split(r"\r\n|\r|\n", codecs.decode(start, encoding, errors="replace").removeprefix("\ufeff"))
    except LookupError:
        raise UserError(f"data.encoding={encoding} is not an encoding: try utf-8, utf-16, cp950 or cp1252.") from None
    headers = [
        Header(number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
        for number, line in enumerate(lines[:_TITLE_LINES], 1)
        for separator in _SEPARATORS
        if separator in line
    ]
    best = max(headers, key=lambda header: len(places(header.names, table)), default=None)
    return best if best and places(best.names, table) else None


def read_delimited(file: File, table: Table, header: Header, encoding: str) -> Iterator[Block]:
    where = checked_places(header.names, table, file)
    blank: list[int] = []
    ragged: list[pyarrow.csv.InvalidRow] = []

    def irregular(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip().strip(header.separator + '" \x1a'):
            ragged.append(row)
            return "error"
        blank.append(row.number)
        return "skip"

    names = [str(place) for place in range(len(header.names))]
    types = {names[-1]: pa.binary()} | {names[place]: pa.string() for place in where.values()}
    # The header is read as a row, since pyarrow cannot skip one that ends the file.
    options = {
        "read_options": pyarrow.csv.ReadOptions(
            column_names=names,
            skip_rows=header.line - 1,
            encoding=encoding,
            block_size=BLOCK_BYTES // 4,
            use_threads=False,
        ),
        "parse_options": pyarrow.csv.ParseOptions(
            delimiter=header.separator,
            quote_char=False if table.unquoted_tabs and header.separator == "\t" else '"',
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=irregular,
        ),
        "convert_options": pyarrow.csv.ConvertOptions(include_columns=list(types), column_types=types),
    }
    line = header.line
    with file.open() as stream:
        try:
            for batch in pyarrow.csv.open_csv(stream, **options):
                lines = np.setdiff1d(np.arange(line, line + len(batch) + len(blank)), blank, assume_unique=True)
                lines = lines[: len(batch)]
                if not len(batch):
                    continue
                _refuse_swallowed_rows(batch, lines, header, file)
                columns = {column: batch[names[place]] for column, place in where.items()}
                yield _without_headers(Block(columns, lines), header, where)
                line = lines[-1] + 1
        except (pa.ArrowInvalid, UnicodeError) as error:
            if ragged:
                row = ragged[0]
                raise UserError(
                    f"Line {row.number:,} of {file} has {row.actual_columns} fields and its header has "
                    f"{row.expected_columns}: check that the file is whole and that separators in values are quoted."
                ) from None
            if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
                raise UserError(f"{file} is not {encoding} text: set data.encoding, as in cp950 or cp1252.") from None
            raise UserError(
                f"{file} is not CSV from line {line:,} on: look for a quote that is never closed."
            ) from None
    yield Block({}, np.empty(0, int), len(blank))


def _refuse_swallowed_rows(batch: pa.RecordBatch, lines: np.ndarray, header: Header, file: File) -> None:
    """A quote that is not closed makes one value of the rows that follow it."""
    field = rf"[^\n{header.separator}]*"
    row = rf"\n(?:{field}[{header.separator}]){{{len(header.names) - 1}}}{field}(?:\n|$)"
    for values in batch.columns:
        if b"\n" in values.buffers()[2].to_pybytes():
            # Notes may hold line breaks too, but not a line with every field and a year in it.
            found = pc.and_(pc.match_substring_regex(values, row), pc.match_substring_regex(values, r"\n.*\d{4}"))
            if found.true_count:
                line = lines[pc.index(found, True).as_py()]
                raise UserError(f"A quote on line {line:,} of {file} is not closed: correct that line.")


def _without_headers(block: Block, header: Header, where: dict[str, int]) -> Block:
    """Files that were joined end to end repeat their header."""
    column, place = next(iter(where.items()))
    name = header.names[place]
    repeats = pc.is_in(block.columns[column], pa.array([name, f"\ufeff{name}"])).to_numpy(zero_copy_only=False)
    keep = ~repeats & (block.lines != header.line)
    if keep.all():
        return block
    columns = {column: values.filter(keep) for column, values in block.columns.items()}
    return Block(columns, block.lines[keep], int((repeats & (block.lines != header.line)).sum()))
