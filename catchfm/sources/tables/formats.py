"""Chooses a file's reader, and reads the formats that keep their own types: Parquet and SAS."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count
from threading import Lock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from catchfm.errors import UserError
from catchfm.sources.lengths import require_short_cells
from catchfm.sources.tables.block import BLOCK_ROWS, PIECE_ROWS, RowBlock, gathered
from catchfm.sources.tables.columns import checked_places
from catchfm.sources.tables.delimited import read_delimited
from catchfm.sources.tables.files import File
from catchfm.sources.tables.fixed_width import Layouts, read_fixed_width
from catchfm.sources.tables.header import find_header, infer_header, opening_lines
from catchfm.sources.tables.recipe import TableSpec
from catchfm.sources.tables.warehouse import Relation

# Each read of ReadStat's walks the file again, so it takes as many cells as a reader has memory for. pandas can
# stream a file, but it reads the rows that SAS has marked as deleted.
_SAS_CELLS = 6_000_000
_one_sas_read = Lock()  # its cells are Python objects, so several reads at once would only take more memory


def read_blocks(
    file: File, table: TableSpec, encoding: str, layouts: Layouts | None = None
) -> Generator[RowBlock, None, None]:
    """The file's rows, with the columns that the names of its folders give."""
    folders = list(file.partitions)
    optional = replace(table, optional=table.columns, lookalikes={}, lists_all_codes=False)
    given = {column: folders[place] for column, place in checked_places(folders, optional, file).items()}
    rest = replace(
        table,
        optional=[*table.optional, *given],
        lookalikes={column: pattern for column, pattern in table.lookalikes.items() if column not in given},
    )
    for block in _read_format(file, rest, encoding, layouts):
        for column, cells in block.columns.items():
            require_short_cells(cells, f"Column {block.headers.get(column, column)} of {file}")
        constants = {
            column: pa.repeat(pa.scalar(file.partitions[name], pa.string()), len(block.lines))
            for column, name in given.items()
        }
        yield replace(block, columns=constants | block.columns, headers=given | block.headers)


def column_names(file: File, table: TableSpec, encoding: str) -> list[str]:
    """Empty if the file has no header. What is wrong with a file is said when it is read."""
    if isinstance(file, Relation):
        return list(file.types)
    if file.name.suffix in (".parquet", ".pq"):
        with suppress(pa.ArrowException, OSError):
            return pq.read_schema(file.path).names
        return []
    if file.name.suffix == ".sas7bdat":
        import pyreadstat

        with suppress(pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError):
            return _sas_names(file)
        return []
    header = find_header(file, table, encoding)
    return header.names if header else []


def _read_format(file: File, table: TableSpec, encoding: str, layouts: Layouts | None) -> Iterator[RowBlock]:
    if isinstance(file, Relation):
        return file.blocks(table)
    suffix = file.name.suffix
    if suffix in (".parquet", ".pq", ".sas7bdat"):
        if file.member or file.compression:
            raise UserError(f"{file} cannot be read while it is packed: unpack it.")
        return _read_sas(file, table) if suffix == ".sas7bdat" else _read_parquet(file, table)
    if header := find_header(file, table, encoding):
        return read_delimited(file, table, header, encoding)
    if layouts and suffix not in (".csv", ".tsv"):
        return read_fixed_width(file, layouts)
    if table.orders:
        if not table.required and not any(line.strip() for line in opening_lines(file, encoding)):
            return iter(())  # the dump of an empty table
        return read_delimited(file, table, infer_header(file, table, encoding), encoding)
    needed = ", ".join(table.required_columns[:6])
    raise UserError(
        f"{file} has no header with the columns {needed}. If yours have other names, give each, as in "
        f"data.columns.{table.required_columns[0]}=NAME. Otherwise add a header, or set data.encoding if the file is "
        f"not {encoding}."
    )


def _read_parquet(file: File, table: TableSpec) -> Iterator[RowBlock]:
    try:
        with pq.ParquetFile(file.path, pre_buffer=False, buffer_size=1 << 20) as parquet:
            names = parquet.schema_arrow.names
            headers = {column: names[place] for column, place in checked_places(names, table, file).items()}
            row = 1
            for batch in gathered(
                parquet.iter_batches(PIECE_ROWS, columns=list(set(headers.values())), use_threads=False)
            ):
                yield RowBlock(_renamed(batch, headers), row + np.arange(len(batch)), headers=headers)
                row += len(batch)
    except (pa.ArrowException, OSError):
        raise UserError(f"{file} is cut short, damaged or not Parquet: copy it again.") from None


def _read_sas(file: File, table: TableSpec) -> Iterator[RowBlock]:
    import pyreadstat

    try:
        names = _sas_names(file)
        headers = {column: names[place] for column, place in checked_places(names, table, file).items()}
        wanted = list(set(headers.values()))
        most_rows = _SAS_CELLS // len(wanted)
        for offset in count(0, most_rows):
            with _one_sas_read:
                values, _ = pyreadstat.read_sas7bdat(
                    file.path, usecols=wanted, row_offset=offset, row_limit=most_rows, output_format="dict"
                )
                rows = pa.record_batch({name: pa.array(values.pop(name), from_pandas=True) for name in wanted})
            for start in range(0, len(rows), BLOCK_ROWS):
                block = rows.slice(start, BLOCK_ROWS)
                yield RowBlock(_renamed(block, headers), offset + start + 1 + np.arange(len(block)), headers=headers)
            if len(rows) < most_rows:
                return
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError):
        raise UserError(f"{file} is cut short, damaged or not SAS7BDAT: copy it again, or export it as CSV.") from None


def _renamed(rows: pa.RecordBatch, headers: dict[str, str]) -> dict[str, pa.Array]:
    return {column: rows[name] for column, name in headers.items()}


def _sas_names(file: File) -> list[str]:
    import pyreadstat

    return pyreadstat.read_sas7bdat(file.path, metadataonly=True, output_format="dict")[1].column_names
