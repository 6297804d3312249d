"""scores.parquet: every row that a run scored, with its log-odds, its risk and its censoring weight."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from catchfm.base import storage
from catchfm.errors import UserError
from catchfm.evaluation.calibration import Calibration, probability, weights_of

_SCORES = "scores.parquet"
_KEPT = ["subject_id", "prediction_time", "boolean_value", "age", "sex", "visits", "prior_cancer", "log_odds"]


def write_scores(folder: Path, parts: dict[str, pa.Table], calibration: Calibration) -> None:
    """A design's own rows keep the model's uncalibrated probability, which is what papers report."""
    tables = []
    for part, rows in parts.items():
        risk = probability(rows["log_odds"].to_numpy()) if part.startswith("design") else calibration.risk(rows)
        table = rows.select(_KEPT).append_column("part", pa.repeat(part, len(rows)))
        table = table.append_column("risk", pa.array(risk, pa.float32()))
        tables.append(table.append_column("weight", pa.array(weights_of(rows), pa.float32())))
    with storage.atomic(folder / _SCORES) as partial, partial.open("wb") as file:
        pq.write_table(joined(*tables), file)


def has_scores(folder: Path) -> bool:
    return (folder / _SCORES).exists()


def read_scores(folder: Path, part: str) -> pa.Table:
    with (folder / _SCORES).open("rb") as file:
        try:
            return pq.ParquetFile(file).read().filter(pc.field("part") == part)
        except pa.ArrowInvalid:
            raise UserError(f"{file.name} is damaged. Delete it and any metrics.json there, and run again.") from None


def joined(*tables: pa.Table) -> pa.Table:
    # The files differ in which columns they declare to have no nulls.
    return pa.concat_tables(tables, promote_options="default")
