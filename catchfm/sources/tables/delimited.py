"""CSV with any usual separator, and with or without lines above its header."""

import io
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from threading import Event
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from catchfm.base.limits import CELL_BYTES
from catchfm.errors import UserError
from catchfm.sources.tables.block import BLOCK_BYTES, RowBlock
from catchfm.sources.tables.bounded import BoundedStream
from catchfm.sources.tables.columns import checked_places
from catchfm.sources.tables.files import File
from catchfm.sources.tables.header import Header
from catchfm.sources.tables.recipe import TableSpec

_MOST_FIELDS_MATCHED = 200  # a regular expression cannot count thousands
_RELEASE_SECONDS = 10


def read_delimited(file: File, table: TableSpec, header: Header, encoding: str) -> Iterator[RowBlock]:
    where = checked_places(header.names, table, file)
    headers = {column: header.names[place] for column, place in where.items()}
    literal_quotes = table.unquoted_tabs and header.separator == "\t"
    line = max(header.line, 1)
    blank: list[int] = []
    ragged: list[pyarrow.csv.InvalidRow] = []

    def irregular(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip().strip(header.separator + '" \x1a'):
            ragged.append(row)
            return "error"
        blank.append(row.number)
        return "skip"

    names = [str(place) for place in range(len(header.names))]
    # A column that the recipe does not list may be in any encoding, as one of names often is.
    types = {names[place]: pa.binary() for place in (-1, *where.values())}
    types |= {names[place]: pa.string() for own, place in where.items() if own not in table.others or literal_quotes}
    # The header is read as a row, since pyarrow cannot skip one that ends the file.
    options = {
        "read_options": pyarrow.csv.ReadOptions(
            column_names=names,
            skip_rows=line - 1,
            encoding=encoding,
            block_size=BLOCK_BYTES // 4,
            use_threads=False,
        ),
        "parse_options": pyarrow.csv.ParseOptions(
            delimiter=header.separator,
            quote_char=False if literal_quotes else '"',
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=irregular,
        ),
        "convert_options": pyarrow.csv.ConvertOptions(include_columns=list(types), column_types=types),
    }
    with file.open() as stream, closing(_batches(stream, options)) as batches:
        try:
            for batch in batches:
                lines = np.setdiff1d(np.arange(line, line + len(batch) + len(blank)), blank, assume_unique=True)
                lines = lines[: len(batch)]
                if not len(batch):
                    continue
                _refuse_swallowed_rows(batch, lines, header, file)
                columns = {column: batch[names[place]] for column, place in where.items()}
                if literal_quotes:
                    columns = {column: _unwrapped(values) for column, values in columns.items()}
                yield _without_headers(RowBlock(columns, lines, headers=headers), header)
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
                f"{file} is not CSV from line {line:,} on: look for a quote that is never closed, "
                f"or for a quoted cell of more than the limit of {CELL_BYTES:,} bytes."
            ) from None
    yield RowBlock({}, np.empty(0, int), len(blank))


class _Lent(io.RawIOBase):
    """A stream that only Arrow refers to."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self.read = read  # type: ignore[assignment]

    def readable(self) -> bool:
        return True


def _batches(stream: BoundedStream, options: dict[str, Any]) -> Generator[pa.RecordBatch, None, None]:
    """Arrow reads ahead in a thread, which aborts or hangs Python if it calls it while it exits. So it is awaited."""
    stopped, released = Event(), Event()
    lent = _Lent(lambda size: b"" if stopped.is_set() else stream.read(size))
    weakref.finalize(lent, released.set)
    try:
        # The buffer copies what is read, so that Arrow holds no other Python object.
        yield from pyarrow.csv.open_csv(pa.BufferedInputStream(pa.PythonFile(lent, "r"), 1 << 16), **options)
    finally:
        stopped.set()
        del lent
        released.wait(_RELEASE_SECONDS)


def _refuse_swallowed_rows(batch: pa.RecordBatch, lines: np.ndarray, header: Header, file: File) -> None:
    """A quote that is not closed makes one value of the rows that follow it."""
    field = rf"[^\n{header.separator}]*"
    separators = len(header.names) - 1
    row = rf"\n(?:{field}[{header.separator}]){{{min(separators, _MOST_FIELDS_MATCHED)}}}"
    if separators <= _MOST_FIELDS_MATCHED:
        row += rf"{field}(?:\n|$)"
    for values in batch.columns:
        if b"\n" in values.buffers()[2].to_pybytes():
            # Notes may hold line breaks too, but not a line with every field and a year in it.
            found = pc.and_(pc.match_substring_regex(values, row), pc.match_substring_regex(values, r"\n.*\d{4}"))
            if found.true_count:
                line = lines[pc.index(found, True).as_py()]
                raise UserError(f"A quote on line {line:,} of {file} is not closed: correct that line.")


def _unwrapped(values: pa.Array) -> pa.Array:
    """Where a quote is an ordinary character, a pair around a whole value was still put there on saving."""
    wrapped = pc.and_(pc.starts_with(values, '"'), pc.ends_with(values, '"'))
    if not wrapped.true_count:
        return values
    return pc.if_else(wrapped, pc.replace_substring(pc.utf8_slice_codeunits(values, 1, -1), '""', '"'), values)


def _without_headers(block: RowBlock, header: Header) -> RowBlock:
    """Files that were joined end to end repeat their header."""
    column, name = next(iter(block.headers.items()))
    named = pc.is_in(block.columns[column], pa.array([name, f"\ufeff{name}"])).to_numpy(zero_copy_only=False)
    is_header = block.lines == header.line
    keep = ~(named | is_header)
    if keep.all():
        return block
    columns = {column: values.filter(keep) for column, values in block.columns.items()}
    return replace(block, columns=columns, lines=block.lines[keep], skipped=int((named & ~is_header).sum()))
