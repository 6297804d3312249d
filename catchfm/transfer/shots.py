"""The few labelled rows that each fit is given: drawn as EHRSHOT draws them, or read from its files."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from catchfm.base import digests, entries
from catchfm.errors import UserError
from catchfm.sources.tables.files import File
from catchfm.sources.tables.formats import read_blocks
from catchfm.sources.tables.recipe import TableSpec
from catchfm.sources.tables.staging import as_text

ALL = -1
KS = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 128, ALL)
_LABELS = TableSpec(text=["patient_id", "prediction_time", "value"])


@dataclass(frozen=True)
class Shot:
    k: int
    replicate: int
    train: np.ndarray  # rows of that split, which may repeat
    tuning: np.ndarray


def draw_shots(train: np.ndarray, tuning: np.ndarray, ks: Sequence[int], replicates: int) -> list[Shot]:
    """k cases and k others from each split's labels. A smaller k lies within a larger one."""

    def draw(labels: np.ndarray, k: int, *seed: int) -> np.ndarray:
        parts = []
        for label in (1, 0):
            rng = np.random.default_rng([*seed, label])
            rows = rng.permutation(np.flatnonzero(labels == label))
            repeats = rng.choice(rows, max(0, k - len(rows)))  # if there are fewer than k
            parts += [rows[:k], repeats]
        return np.concatenate(parts)

    shots = [
        Shot(k, replicate, draw(train, k, replicate, 0), draw(tuning, k, replicate, 1))
        for k in ks
        if k != ALL
        for replicate in range(replicates)
    ]
    if ALL in ks:
        shots.append(Shot(ALL, 0, np.arange(len(train)), np.arange(len(tuning))))
    return shots


def read_shots(
    file: Path, train: pa.Table, tuning: pa.Table, ks: Sequence[int], replicates: int
) -> tuple[list[Shot], int]:
    """The shots of an all_shots_data.json, joined on source_id and prediction_time, and how many keys found no row."""
    missing: set[tuple[str, datetime]] = set()
    splits = {"train": train, "val": tuning}
    labels = {name: rows["boolean_value"].to_numpy() for name, rows in splits.items()}
    row_of_key = {}
    for name, rows in splits.items():
        keys = zip(rows["source_id"].to_pylist(), rows["prediction_time"].to_pylist(), strict=True)
        row_of_key[name] = {key: row for row, key in enumerate(keys)}

    def rows_of(shot: dict[str, list], name: str) -> np.ndarray:
        patients, times, values = (shot[f"{part}_{name}_k"] for part in ("patient_ids", "label_times", "label_values"))
        wanted = list(zip(map(str, patients), map(_time, times), strict=True))
        rows = np.array([row_of_key[name].get(key, -1) for key in wanted], np.int64)
        missing.update(key for key in wanted if key not in row_of_key[name])
        found = labels[name][rows[rows >= 0]]
        if (found != np.array(values, bool)[rows >= 0]).any():
            raise UserError(f"{file} and the labels disagree on some values: take both from one task's folder.")
        if found.all() or not found.any():
            raise UserError(
                f"A shot of {file} lacks cases or non-cases, as {(rows < 0).sum():,} of its {len(rows):,} {name} keys "
                "are not among that split's labels: take the records, splits, labels and shots from one release."
            )
        return rows[rows >= 0]

    try:
        (task,) = json.loads(file.read_bytes()).values()
        if absent := [str(k) for k in ks if str(k) not in task]:
            raise UserError(f"{file} has no shots for k = {', '.join(absent)}: set --k to some of {', '.join(task)}.")
        shots = [
            Shot(k, int(replicate), rows_of(shot, "train"), rows_of(shot, "val"))
            for k in ks
            for replicate, shot in sorted(task[str(k)].items(), key=lambda item: int(item[0]))[:replicates]
        ]
    except (ValueError, KeyError, TypeError, AttributeError, IndexError):
        raise UserError(f"{file} is not an all_shots_data.json of one task, as EHRSHOT writes it.") from None
    return shots, len(missing)


def as_meds_labels(file: Path, cache: Path) -> Path:
    """A labeled_patients.csv as the Parquet file that cohort.labels takes."""
    if not file.is_file():
        raise UserError(f"There is no {file}: set --benchmark to a task's folder, such as benchmark/new_pancan.")

    def build(folder: Path) -> None:
        rows = []
        for block in read_blocks(File(file), _LABELS, "utf-8"):
            if not len(block.lines):
                continue
            columns = [as_text(block.columns[name]).to_pylist() for name in _LABELS.text]
            lines = zip(block.lines.tolist(), *columns, strict=True)
            rows += [_label(f"Line {line:,} of {file}", *values) for line, *values in lines if any(values)]
        if not rows:
            raise UserError(f"{file} holds no labels.")
        pq.write_table(pa.Table.from_pylist(rows), folder / "labels.parquet")

    key = digests.checksum(file), file.stat().st_size, digests.code_digest(Path(__file__))
    return entries.cached(cache, "labels", key, build) / "labels.parquet"


def _label(where: str, patient: str | None, time: str | None, value: str | None) -> dict[str, object]:
    value = (value or "").lower()
    if not patient or value not in ("true", "false"):
        raise UserError(f"{where} needs a patient_id and a value of True or False: only boolean tasks can be run.")
    try:
        return {"subject_id": patient, "prediction_time": _time(time or ""), "boolean_value": value == "true"}
    except ValueError:
        raise UserError(f"{where} has a prediction_time that is not written as 2014-08-21T23:59:00.") from None


def _time(text: str) -> datetime:
    return datetime.fromisoformat(text).replace(tzinfo=None)
