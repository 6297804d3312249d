"""Reads a user's MEDS label files."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from catchfm.base.storage import is_leftover
from catchfm.errors import UserError
from catchfm.sources.ids import canonical_ids, require_exact

_COLUMNS = ["subject_id", "prediction_time", "boolean_value"]


def label_files(labels: str | None) -> list[Path]:
    """The file itself, or the Parquet files anywhere under the folder, hidden ones aside."""
    if not labels:
        return []
    path = Path(labels).expanduser()
    found = sorted(path.rglob("*.parquet"))
    visible = [file for file in found if not any(is_leftover(part) for part in file.relative_to(path).parts)]
    files = [file for file in visible or [path] if file.is_file()]
    if not files:
        raise UserError(f"cohort.labels must be a Parquet file or a folder of them, and there is none at {labels}.")
    return files


def read_labels(labels: str) -> pa.Table:
    """subject_id (the MEDS integer, or the source's own ID as text), prediction_time and boolean_value."""
    tables = [table for table in map(_read, label_files(labels)) if table.num_rows]
    if not tables:
        raise UserError(f"cohort.labels={labels} holds no rows.")
    if len({table.schema for table in tables}) > 1:
        raise UserError(f"subject_id is a number in some files of {labels} and text in others: use one kind.")
    return pa.concat_tables(tables)


def _read(file: Path) -> pa.Table:
    try:
        table = pq.ParquetFile(file).read(_COLUMNS)
    except (pa.ArrowException, OSError):
        raise UserError(f"{file} is not a readable Parquet file: cohort.labels takes MEDS label files.") from None
    if missing := [name for name in _COLUMNS if name not in table.column_names]:
        raise UserError(f"{file} lacks {' and '.join(missing)}: MEDS labels have the columns {', '.join(_COLUMNS)}.")
    return pa.table({name: _column(file, name, table[name]) for name in _COLUMNS})


def _column(file: Path, name: str, values: pa.ChunkedArray) -> pa.ChunkedArray:
    if values.null_count:
        raise UserError(f"{file} has no {name} in {values.null_count:,} rows: fill them or drop those rows.")
    numeric = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
    valid = True
    if name == "subject_id":
        wanted = pa.int64() if numeric else pa.string()
        values = _subject_ids(values, f"Column subject_id of {file}")
    elif name == "prediction_time":
        wanted = pa.timestamp("us")
        valid = not numeric
        if pa.types.is_timestamp(values.type):
            # Events keep their local time as written, and so do labels.
            values = pc.floor_temporal(pc.local_timestamp(values), unit="microsecond")
    else:
        wanted = pa.bool_()
        valid = not numeric or set(pc.unique(values).to_pylist()) <= {0, 1}
    try:
        if valid:
            return values.cast(wanted)
    except pa.ArrowException:
        pass
    raise UserError(f"{file} has values in {name} that are not of the type {wanted}: write it in the MEDS schema.")


def _subject_ids(values: pa.ChunkedArray, where: str) -> pa.ChunkedArray:
    """Spelt as the records' IDs are."""
    require_exact(values, where)
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if values.type not in (pa.string(), pa.large_string()):
        return values
    return pa.chunked_array([canonical_ids(pc.utf8_trim_whitespace(values).combine_chunks(), where)])
