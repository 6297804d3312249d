"""A cohort that is tested on a later period: the training and tuning rows of one cohort, and the test of another."""

import shutil
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from catchfm.base.storage import write_json
from catchfm.cohort.cohort import Cohort

_ROW_FILES = ("rows.parquet", "population.parquet", "in_gap.parquet")
_IS_TESTED = pc.field("split") == "held_out"


def join_periods(earlier: Cohort, later: Cohort, test_from: str, folder: Path) -> None:
    """`earlier` was built as if the data ended on that day, and `later` has only times from it on."""
    for file in earlier.path.glob("[!.]*"):
        if file.name not in _ROW_FILES:
            shutil.copyfile(file, folder / file.name)
            continue
        fitted, tested = (pq.ParquetFile(cohort.path / file.name).read() for cohort in (earlier, later))
        rows = pa.concat_tables([fitted.filter(~_IS_TESTED), tested.filter(_IS_TESTED)], promote_options="default")
        pq.write_table(
            rows.sort_by([("subject_id", "ascending"), ("prediction_time", "ascending")]), folder / file.name
        )

    audit = _joined_counts(earlier.audit, later.audit, test_from)
    audit["test_from"] = test_from
    if "population" in audit:
        audit["population"] = _joined_counts(earlier.audit["population"], later.audit["population"], test_from)
    write_json(folder / "audit.json", audit | {key: later.audit[key] for key in ("end", "in_gap", "censored")})


def _joined_counts(earlier: dict[str, Any], later: dict[str, Any], test_from: str) -> dict[str, Any]:
    """The attrition is the earlier period's, with a last step that swaps its test for the later one's."""
    splits = earlier["splits"] | {"held_out": later["splits"]["held_out"]}
    totals = {key: sum(split[key] for split in splits.values()) for key in ("rows", "patients")}
    step = {"step": f"With the test's rows taken from {test_from} on instead", **totals}
    return earlier | {"splits": splits, "attrition": [*earlier["attrition"], step]}
