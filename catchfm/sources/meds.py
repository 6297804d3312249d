"""Reads a MEDS 0.3.3 or 0.4 dataset. One whose patients are in order is copied without a sort."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from catchfm.errors import UserError
from catchfm.sources.account import Tally
from catchfm.sources.dataset import Dataset
from catchfm.sources.event_files import Scattered
from catchfm.sources.rows import BATCH_ROWS, Rows, by_patient, whole_patients
from catchfm.sources.splits import checked_splits, split_name


def read_meds(root: Path, files: list[Path], dataset: Dataset) -> None:
    shards = [file for file in files if file.suffix == ".parquet" and file.is_relative_to(root / "data")]
    if not shards:
        raise UserError(f"{root} has no data/**/*.parquet: set data.path to the root folder of a MEDS dataset.")
    total = 0
    for shard in shards:
        with _opened(shard, "subject_id", "time", "code") as parquet:
            total += parquet.metadata.num_rows
    _read_metadata(root / "metadata", dataset)
    if dataset.splits is None:
        dataset.splits = _splits_by_folder(root / "data", shards)
    try:
        dataset.write_events(whole_patients(_rows(shards, dataset)), total)
    except Scattered:
        dataset.write_events(by_patient(_rows(shards, dataset), dataset.folder, dataset.codebook.codes), total)


def _rows(shards: list[Path], dataset: Dataset) -> Iterator[Rows]:
    tally = dataset.account["data rows"] = Tally()
    for shard in shards:
        with _opened(shard, read_dictionary=["code"]) as parquet:
            for batch in parquet.iter_batches(BATCH_ROWS, columns=["subject_id", "time", "code"], use_threads=False):
                tally.read += len(batch)
                if missing := batch["subject_id"].null_count:
                    tally.dropped["with no patient ID"] += missing
                    batch = batch.filter(batch["subject_id"].is_valid())
                tally.kept += len(batch)
                time = batch["time"]
                if getattr(time.type, "tz", None):
                    import pyarrow.compute as pc

                    time = pc.local_timestamp(time)
                yield Rows.of(batch["subject_id"].cast(pa.int64()), time, dataset.codebook.encode(batch["code"]))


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


def _read_metadata(folder: Path, dataset: Dataset) -> None:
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
    if (file := folder / "true_risk.parquet").exists():
        shutil.copyfile(file, dataset.metadata / file.name)
    ours = _json(folder / "catchfm.json")
    theirs = _json(folder / "dataset.json")
    dataset.name = ours.get("name") or theirs.get("dataset_name") or dataset.name
    dataset.simulated = ours.get("simulated", False)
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
