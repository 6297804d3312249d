"""Chooses a file's reader, and reads the formats that keep their own types: Parquet and SAS."""

from collections.abc import Iterator
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from catchfm.errors import UserError
from catchfm.sources.tables.block import BLOCK_ROWS, Block, checked_places
from catchfm.sources.tables.delimited import find_header, read_delimited
from catchfm.sources.tables.files import File
from catchfm.sources.tables.fixed_width import Layouts, read_fixed_width
from catchfm.sources.tables.recipe import Table


def read_blocks(file: File, table: Table, encoding: str, layouts: Layouts | None = None) -> Iterator[Block]:
    suffix = file.name.suffix
    if suffix in (".parquet", ".pq", ".sas7bdat"):
        if file.member or file.compression:
            raise UserError(f"{file} cannot be read while it is packed: unpack it.")
        return _read_sas(file, table) if suffix == ".sas7bdat" else _read_parquet(file, table)
    if header := find_header(file, table, encoding):
        return read_delimited(file, table, header, encoding)
    if layouts and suffix not in (".csv", ".tsv"):
        return read_fixed_width(file, layouts)
    needed = ", ".join([column for column in table.columns if column not in table.optional][:6])
    raise UserError(
        f"{file} has no header with the columns {needed}: add one, give their names in data.columns, "
        f"or set data.encoding if the file is not {encoding}."
    )


def _read_parquet(file: File, table: Table) -> Iterator[Block]:
    try:
        with pq.ParquetFile(file.path, pre_buffer=False) as parquet:
            names, row = parquet.schema_arrow.names, 1
            where = checked_places(names, table, file)
            for batch in parquet.iter_batches(BLOCK_ROWS, columns=list({names[place] for place in where.values()})):
                yield Block({name: batch[names[place]] for name, place in where.items()}, row + np.arange(len(batch)))
                row += len(batch)
    except (pa.ArrowException, OSError):
        raise UserError(f"{file} is cut short, damaged or not Parquet: copy it again.") from None


def _read_sas(file: File, table: Table) -> Iterator[Block]:
    import pyreadstat

    try:
        names = pyreadstat.read_sas7bdat(file.path, metadataonly=True, output_format="dict")[1].column_names
        where = checked_places(names, table, file)
        wanted = [names[place] for place in where.values()]
        for offset in count(0, BLOCK_ROWS):
            values, _ = pyreadstat.read_sas7bdat(
                file.path, usecols=wanted, row_offset=offset, row_limit=BLOCK_ROWS, output_format="dict"
            )
            columns = {name: pa.array(values[names[place]], from_pandas=True) for name, place in where.items()}
            rows = len(values[wanted[0]])
            yield Block(columns, offset + 1 + np.arange(rows))
            if rows < BLOCK_ROWS:
                return
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError):
        raise UserError(f"{file} is cut short, damaged or not SAS7BDAT: copy it again, or export it as CSV.") from None
