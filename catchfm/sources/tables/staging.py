"""Copies the columns that a recipe names from one file to Parquet, as trimmed text and as timestamps."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from catchfm.base.limits import CODE_LIST_BYTES, require_within
from catchfm.base.partitions import stop_if_cancelled
from catchfm.errors import UserError
from catchfm.sources.account import Tally
from catchfm.sources.codes import CHECK_CODES
from catchfm.sources.ids import canonical_ids, require_exact
from catchfm.sources.lengths import longest_bytes
from catchfm.sources.placeholders import is_placeholder
from catchfm.sources.rows import NO_TIME
from catchfm.sources.tables.block import RowBlock
from catchfm.sources.tables.columns import UNLISTED, plain
from catchfm.sources.tables.dates import BAD, DateReader, from_typed
from catchfm.sources.tables.files import File
from catchfm.sources.tables.formats import read_blocks
from catchfm.sources.tables.header import NOTHING
from catchfm.sources.tables.recipe import Recipe, TableSpec
from catchfm.sources.tables.statuses import require_understood

_PADDING = " \t\r\n\0\xa0\u3000\u200b\ufeff"
_EMPTY = pa.array(NOTHING)
_DIAGNOSIS = r"(?i)(^|[^a-z\d])([a-z]\d\d|\d{3})"

Target: TypeAlias = "Path | pa.NativeFile"


def staged_schema(table: TableSpec) -> pa.Schema:
    dated = {*table.dates, *table.partial_dates}
    names = [*table.columns, *table.from_name, *table.others]
    return pa.schema([(name, pa.timestamp("us") if name in dated else pa.string()) for name in names])


class StagedFile(NamedTuple):
    tally: Tally  # the rows read and dropped so far
    bad_dates: Counter[str]  # by column
    filled: set[str]  # the columns that hold anything


def stage(
    file: File, name: str, recipe: Recipe, drop_bad_dates: bool, target: Target, *, opening_only: bool = False
) -> StagedFile:
    """With `opening_only` it stops after one block, unless there are bad dates to count for the refusal."""
    table = recipe.tables[name]
    schema = staged_schema(table)
    dates = DateReader(recipe.date_format)
    # A birth may truly be before 1900, and cover that started on a placeholder is still cover.
    may_be_unknown = set(table.dates) - table.columns_in(table.birth, table.covered_from)
    constants = {column: _from_name(file, column, pattern) for column, pattern in table.from_name.items()}
    tally = Tally()
    bad = Counter[str]()
    filled = set[str]()
    first_bad: dict[str, tuple[int, str]] = {}  # the line, and the file's name for the column
    blocks = read_blocks(file, table, recipe.encoding, recipe.layouts.get(name))
    with closing(blocks), _parquet_writer(target, schema) as write:
        for block in blocks:
            stop_if_cancelled()
            tally.read += len(block.lines) + block.skipped
            tally.dropped["empty or a header"] += block.skipped
            if not len(block.lines):
                continue
            columns = _tidied(block, table, file)
            _check_status(block, columns, table, recipe, file)
            empty = np.logical_and.reduce([v.is_null().to_numpy(zero_copy_only=False) for v in columns.values()])
            undated = np.zeros(len(empty), bool)
            for column, micros in _dates(block, columns, table, dates, file).items():
                if (wrong := micros == BAD).any():
                    bad[column] += int(wrong.sum())
                    first_bad.setdefault(column, (block.lines[wrong.argmax()], block.headers.get(column, column)))
                    undated |= wrong & (column in table.dates)
                unknown = wrong | (micros == NO_TIME)
                if column in may_be_unknown:
                    unknown |= is_placeholder(micros)
                columns[column] = pa.array(micros, pa.timestamp("us"), mask=unknown)
            columns |= {column: pa.repeat(value, len(empty)) for column, value in constants.items()}
            filled |= {column for column, values in columns.items() if values.null_count < len(values)}
            rows = pa.table([columns.get(f.name, pa.nulls(len(empty), f.type)) for f in schema], schema=schema)
            tally.dropped.update({"empty or a header": int(empty.sum()), "with a bad date": int(undated.sum())})
            write(rows.filter(~(empty | undated)) if (empty | undated).any() else rows)
            if opening_only and (drop_bad_dates or not bad):
                break
    if bad and not drop_bad_dates:
        column = min(first_bad, key=first_bad.__getitem__)
        line, header = first_bad[column]
        raise UserError(
            f"Column {header} of {file} has {bad[column]:,} value(s) that cannot be read as "
            f"dates, the first on line {line:,}: correct them, set data.date_format (as in %d/%m/%Y; a "
            "birth needs its century), or set data.drop_bad_dates=true to drop and count them."
        )
    return StagedFile(tally, bad, filled)


@contextmanager
def _parquet_writer(target: Target, schema: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
    """One block is written while the next is read."""
    with pq.ParquetWriter(target, schema, write_statistics=False) as writer, ThreadPoolExecutor(1) as thread:
        writing = thread.submit(lambda: None)

        def write(rows: pa.Table) -> None:
            nonlocal writing
            writing.result()
            writing = thread.submit(writer.write_table, rows)

        yield write
        writing.result()


def as_text(values: pa.Array) -> pa.Array:
    """Trimmed text, with the usual ways of writing nothing made null."""
    if pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):
        with suppress(pa.ArrowInvalid):
            values = values.cast(pa.int64())
    text = pc.utf8_trim(values.cast(pa.string()), _PADDING)
    empty = pc.is_in(text, _EMPTY)
    return pc.if_else(empty, pa.scalar(None, pa.string()), text) if empty.true_count else text


def _tidied(block: RowBlock, table: TableSpec, file: File) -> dict[str, pa.Array]:
    """The table's columns as text, or as dates if they are typed so, with one spelling for each ID."""
    dated = {*table.dates, *table.partial_dates}
    ids = table.id_columns
    columns = {}
    for column, values in block.columns.items():
        if column in table.others:
            columns[column] = _any_as_text(values)
            continue
        kind = values.type
        where = f"Column {block.headers.get(column, column)} of {file}"
        is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
        if column in table.code_columns and is_number and values.drop_null():
            raise UserError(
                f"{where} holds codes as numbers, which makes 01570 and 1570 one code: export it again as text."
            )
        if column in table.code_columns:
            require_within(longest_bytes(values), CODE_LIST_BYTES, "bytes", f"{where} has a cell of", CHECK_CODES)
        try:
            tidy = values if column in dated and pa.types.is_temporal(kind) else as_text(values)
        except pa.ArrowException:
            raise UserError(f"{where} is {kind}: export it again as text.") from None
        if column in ids:
            require_exact(values, where)
            tidy = canonical_ids(tidy, where)
        if column.startswith(UNLISTED) and pc.match_substring_regex(tidy, _DIAGNOSIS).true_count:
            raise UserError(
                f"{where} holds further codes, and cases among them would be lost: list every such column, as in "
                f"data.columns.{table.code_columns[0]}=[dx1,dx2], or name it in data.ignore_columns."
            )
        columns[column] = tidy
    return {column: values for column, values in columns.items() if not column.startswith(UNLISTED)}


def _any_as_text(values: pa.Array) -> pa.Array:
    """A column that the recipe does not list is no reason to refuse its file, though it holds lists or stray bytes."""
    with suppress(pa.ArrowException):
        return as_text(values)
    cells = [cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell for cell in values.to_pylist()]
    return as_text(pa.array([None if cell is None else str(cell) for cell in cells], pa.string()))


def _check_status(block: RowBlock, columns: dict[str, pa.Array], table: TableSpec, recipe: Recipe, file: File) -> None:
    """A column that nobody named, and that is only called `status`, may as well be that of a claim or a visit."""
    if table.status is None or table.status not in columns:
        return
    header = block.headers.get(table.status, table.status)
    if table.status not in table.optional or plain(header) != "status":
        require_understood(columns[table.status], recipe.statuses, f"Column {header} of {file}", table.status)


def _dates(
    block: RowBlock, columns: dict[str, pa.Array], table: TableSpec, dates: DateReader, file: File
) -> dict[str, np.ndarray]:
    dated = {name: columns[name] for name in (*table.dates, *table.partial_dates) if name in columns}
    written = {name: values for name, values in dated.items() if pa.types.is_string(values.type)}
    if unclear := dates.settle(written):
        raise UserError(
            f"The {len(written[unclear].drop_null()):,} dates in column {unclear} of {file}, from line "
            f"{block.lines[0]:,} on, do not agree on whether the day or the month comes first, or leave it open: "
            "set data.date_format to %d/%m/%Y or %m/%d/%Y."
        )
    return {
        name: dates.read(name, values, name in table.partial_dates) if name in written else from_typed(values)
        for name, values in dated.items()
    }


def _from_name(file: File, column: str, pattern: str) -> str:
    if match := re.search(pattern, file.name.name, re.IGNORECASE):
        return match[match.lastindex or 0]
    raise UserError(f"The name of {file} does not give {column}: restore the name that it was delivered with.")
