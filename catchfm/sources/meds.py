"""Reads a MEDS 0.3.3 or 0.4 dataset. One whose patients are in order is copied without a sort."""

import glob
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from catchfm.base.partitions import Work, grouped
from catchfm.errors import UserError
from catchfm.sources.account import Tally
from catchfm.sources.config import DataConfig
from catchfm.sources.dataset import Dataset
from catchfm.sources.encoder import Encoder
from catchfm.sources.event_files import Scattered
from catchfm.sources.notation import Notation, survey
from catchfm.sources.rows import BATCH_ROWS, Rows
from catchfm.sources.splits import checked_splits, split_name
from catchfm.sources.values import RESULT_COLUMNS, ValueReader

_HEADERS = {
    "numeric_value": ["numeric_value"],
    "unit": ["unit", "unit_of_measure", "valueuom", "units"],
    "text_value": ["text_value"],
}
Shards = dict[Path, dict[str, str]]  # each file, with its own name for each of the VALUE_COLUMNS that it fills


def read_meds(data: DataConfig, root: Path, files: list[Path], dataset: Dataset, work: Work) -> None:
    paths = [file for file in files if file.suffix == ".parquet" and file.is_relative_to(root / "data")]
    if not paths:
        raise UserError(f"{root} has no data/**/*.parquet: set data.path to the root folder of a MEDS dataset.")
    sizes = []
    shards: Shards = {}
    for shard in paths:
        with _opened(shard, "subject_id", "time", "code") as parquet:
            sizes.append(parquet.metadata.num_rows)
            shards[shard] = _value_columns(parquet) if data.values else {}
    _read_metadata(root / "metadata", data, dataset)
    if dataset.splits is None:
        dataset.splits = _splits_by_folder(root / "data", paths)
    is_ours = (root / "metadata" / "catchfm.json").exists()
    notations = {} if is_ours else _notations(shards, data, dataset.folder)
    pieces = [{paths[n]: shards[paths[n]] for n in each} for each in grouped(sizes, data.partition_events)]
    try:
        dataset.written = dataset.partitioner(work).in_order(partial(_rows, notations), pieces)
    except Scattered:
        dataset.written = dataset.partitioner(work).by_hash(partial(_rows, notations), pieces)


def _value_columns(parquet: pq.ParquetFile) -> dict[str, str]:
    """Many datasets have these columns and leave them empty, which the file's statistics show."""
    filled = set()
    for group in map(parquet.metadata.row_group, range(parquet.num_row_groups)):
        for column in map(group.column, range(group.num_columns)):
            if column.statistics is None or column.statistics.null_count != group.num_rows:
                filled.add(column.path_in_schema)
    found = {name: next((each for each in headers if each in filled), "") for name, headers in _HEADERS.items()}
    return {name: header for name, header in found.items() if header}


def _notations(shards: Shards, data: DataConfig, scratch: Path) -> dict[str, Notation]:
    notations = {}
    for name in RESULT_COLUMNS:
        with_text = []
        for shard in (shard for shard, columns in shards.items() if name in columns):
            with _opened(shard) as parquet:
                if "string" in str(parquet.schema_arrow.field(name).type):
                    with_text.append(shard)
        if with_text:
            notations[name] = _survey(with_text, name, data, scratch) or Notation()
    return notations


def _survey(shards: list[Path], name: str, data: DataConfig, scratch: Path) -> Notation | None:
    import duckdb

    from catchfm.base.database import connect

    files = [glob.escape(str(shard.resolve())) for shard in shards]
    try:
        with connect(scratch, data.memory_gb) as db:
            db.read_parquet(files, union_by_name=True, hive_partitioning=False).create_view("events")
            return survey(db, f"SELECT subject_id, {name} AS written FROM events", f"Column {name}", data.decimal)
    except duckdb.OutOfMemoryException:
        raise UserError(f"data.memory_gb={data.memory_gb} is too little for the column {name}: raise it.") from None
    except duckdb.Error:
        raise UserError(f"Column {name} of the files in {data.path} cannot be read: copy them again.") from None


def _rows(notations: dict[str, Notation], shards: Shards, encoder: Encoder) -> Iterator[Rows]:
    tally = encoder.line("data rows")
    reader = ValueReader(encoder.words, Tally(), notations)
    for shard, headers in shards.items():
        words = [header for name, header in headers.items() if name != "numeric_value"]
        with _opened(shard, read_dictionary=["code", *words]) as parquet:
            columns = ["subject_id", "time", "code", *headers.values()]
            for batch in parquet.iter_batches(BATCH_ROWS, columns=columns, use_threads=False):
                tally.read += len(batch)
                if missing := batch["subject_id"].null_count:
                    tally.dropped["with no patient ID"] += missing
                    batch = batch.filter(batch["subject_id"].is_valid())
                tally.kept += len(batch)
                time = batch["time"]
                if getattr(time.type, "tz", None):
                    import pyarrow.compute as pc

                    time = pc.local_timestamp(time)
                code = encoder.codebook.encode(batch["code"])
                values = reader.read({name: batch[header] for name, header in headers.items()})
                yield Rows.of(batch["subject_id"].cast(pa.int64()), time, code, values=values)
    if reader.tally.read:
        encoder.account["data values"] = reader.tally


def _splits_by_folder(data: Path, shards: list[Path]) -> pa.Table | None:
    """From data/train, data/held_out and so on. One such folder alone is no division of the patients."""
    folders = {shard: shard.relative_to(data).parts[0].removeprefix("split=") for shard in shards}
    if len({split_name(folder) for folder in folders.values()} - {None}) < 2:
        return None
    parts = []
    for shard, folder in folders.items():
        with _opened(shard) as parquet:
            subjects = parquet.read(["subject_id"])["subject_id"].unique().cast(pa.int64())
        parts.append(pa.table({"subject_id": subjects, "split": pa.repeat(folder, len(subjects))}))
    return checked_splits(pa.concat_tables(parts), str(data))


def _read_metadata(folder: Path, data: DataConfig, dataset: Dataset) -> None:
    if (file := folder / "codes.parquet").exists():
        with _opened(file, "code") as parquet:
            wanted = {"code", "description", "parent_codes", "modality"} & set(parquet.schema_arrow.names)
            dataset.codebook.annotate(parquet.read(sorted(wanted)).to_pylist())
    if (file := folder / "subject_splits.parquet").exists():
        with _opened(file, "subject_id", "split") as parquet:
            dataset.splits = checked_splits(parquet.read(), str(file))
    if (file := folder / "subject_ids.parquet").exists():
        with _opened(file, "subject_id", "source_id") as parquet:
            dataset.source_ids = parquet.read()
    for file in (folder / "true_risk.parquet", folder / "people.parquet"):
        if file.exists():
            shutil.copyfile(file, dataset.metadata / file.name)
    ours = _json(folder / "catchfm.json")
    theirs = _json(folder / "dataset.json")
    dataset.name = ours.get("name") or theirs.get("dataset_name") or dataset.name
    dataset.simulated = ours.get("simulated", False)
    if data.distinct is None:
        dataset.distinct = ours.get("distinct", True)
    dataset.shifted_dates = ours.get("shifted_dates")
    dataset.outcomes_from = ours.get("outcomes_from")


def _json(file: Path) -> dict:
    try:
        return dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (ValueError, TypeError):
        raise UserError(f"{file} is not a JSON object: restore it or remove it.") from None


@contextmanager
def _opened(file: Path, *columns: str, read_dictionary: list[str] | None = None) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(file, read_dictionary=read_dictionary) as parquet:
            _check_schema(file, parquet.schema_arrow, columns)
            yield parquet
    except (pa.ArrowException, OSError):
        raise UserError(f"{file} is damaged, or is not Parquet with the types of MEDS: copy it again.") from None


def _check_schema(file: Path, schema: pa.Schema, columns: tuple[str, ...]) -> None:
    kinds = {"subject_id": ("int", "uint"), "time": ("timestamp", "date"), "code": ("string", "large_string")}
    for name in columns:
        if name not in schema.names:
            raise UserError(f"{file} has no column {name}, which MEDS 0.3.3 and 0.4 require.")
        kind = schema.field(name).type
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        if not str(kind).startswith(("null", *kinds.get(name, ("",)))):
            raise UserError(f"Column {name} of {file} is {kind}, which MEDS does not allow: try data.source=table.")
