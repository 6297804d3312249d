"""A prepared cohort, as the later stages see it."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from catchfm.cohort.config import SPLITS
from catchfm.errors import TooFewCases


@dataclass(frozen=True)
class Cohort:
    """A folder that `load_cohort` wrote. Its rows are sorted by subject_id and prediction_time, and unique on them."""

    path: Path
    case_control: bool
    pretrain_split: str

    @property
    def rows_file(self) -> Path:
        """The design's rows."""
        return self.path / "rows.parquet"

    def rows(self, split: str) -> pa.Table:
        return _read_split(self.rows_file, split)

    def population(self, split: str) -> pa.Table:
        """The rows to calibrate on (`tuning`) and to report (`held_out`)."""
        return _read_split(self.path / "population.parquet" if self.case_control else self.rows_file, split)

    def in_gap(self, split: str = "held_out") -> pa.Table:
        """The rows that the population lacks because the diagnosis fell inside the gap."""
        return _read_split(self.path / "in_gap.parquet", split)

    def follow_up(self) -> pa.Table:
        """Every patient's subject_id, split, first_record, death, followed_to, breaks, diagnosed and first_target.

        `breaks` lists the last days of the periods of cover before the final one, and is null if there are none.
        `first_target` is any mention of the outcome, and `diagnosed` the first code of a confirmed case. A day after
        `followed_to`, or beyond a break, is not seen from before it.
        """
        return pq.ParquetFile(self.path / "follow_up.parquet").read()

    def splits(self) -> pa.Table:
        """Every patient's subject_id, split and id_hash. The split is null if the dataset's own splits omit them."""
        return pq.ParquetFile(self.path / "splits.parquet").read()

    @cached_property
    def audit(self) -> dict[str, Any]:
        return json.loads((self.path / "audit.json").read_bytes())

    def require_cases(self) -> None:
        """Refuse a cohort in which some split could not be trained on, calibrated on or measured."""
        audit = self.audit
        for name, part in [("cohort", audit), ("population", audit.get("population"))]:
            if part and not all(0 < split["cases"] < split["rows"] for split in part["splits"].values()):
                counts = ", ".join(f"{key} {n['cases']:,} of {n['rows']:,}" for key, n in part["splits"].items())
                raise TooFewCases(
                    f"Each split needs cases and non-cases, but the cases among the {name}'s rows for "
                    f"{audit['task']} are {counts}: {self._advice(part)}."
                )

    def _advice(self, part: dict[str, Any]) -> str:
        audit = self.audit
        if audit["design"] == "labels":
            return "give cohort.labels both kinds of label for patients of each split"
        if not audit["patients_with_outcome"]:
            return "no patient has the outcome, so check cohort.task, cohort.confirm and, for bare codes, data.system"
        steps = part["attrition"]
        if audit.get("test_from"):
            return f"move cohort.test_from={audit['test_from']} so that a whole outcome window lies on each side of it"
        emptied = next((step["step"] for step in steps[1:] if not step["rows"]), None)
        cause = f"no row is left at the step '{emptied}', so " if emptied else ""
        matching = "widen the cohort.match_* tolerances, " if part.get("unmatched_cases") else ""
        return (
            f"the outcome occurs in {audit['patients_with_outcome']:,} of {steps[0]['patients']:,} patients; {cause}"
            f"{matching}lower cohort.gap_months or cohort.min_history_months, change cohort.horizon_months, "
            "or use more patients or years"
        )


def _read_split(file: Path, split: str) -> pa.Table:
    if split not in SPLITS:
        raise ValueError(f"Rows have the splits {SPLITS}, not {split!r}.")
    parquet = pq.ParquetFile(file)
    batches = [batch.filter(pc.equal(batch["split"], split)) for batch in parquet.iter_batches()]
    # DuckDB marks the columns in which it saw no null, and tables that differ so cannot be concatenated.
    schema = pa.schema([column.with_nullable(True) for column in parquet.schema_arrow])
    return pa.Table.from_batches(batches, parquet.schema_arrow).cast(schema).combine_chunks()
