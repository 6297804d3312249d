"""A few dated events for each named patient, taken through the real converter."""

from dataclasses import replace
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq

from catchfm.base import recipes
from catchfm.cohort.build import count_reasons, eligible, load_cohort
from catchfm.cohort.config import CohortConfig
from catchfm.sources.config import DataConfig
from catchfm.sources.convert import load_events

COLD, LUNG, BREAST = "ICD9CM/460", "ICD9CM/162.9", "ICD9CM/174.9"
DEATH, JOINS, LEAVES = "MEDS_DEATH", "COVERAGE/start", "COVERAGE/end"


def person(*events, born="1950-06-15", sex="F", since="2005-03-01"):
    """Events are "DATE CODE", or "DATE" for a cold. `since` is the first visit."""
    facts = [(born, "MEDS_BIRTH")] * bool(born) + [(None, f"Gender/{sex}")] * bool(sex)
    return facts + [(*event.split(), COLD)[:2] for event in (since, *events) if event]


def design(name="population", **settings):
    """Most people here have a single visit, so it may be five years old unless a test says otherwise."""
    return CohortConfig(design=name, **{"seen_within_months": 60, **recipes.read("design", name), **settings})


class Clinic:
    """`splits` maps names to splits, or is one split for everyone, or None to split by hash."""

    def __init__(self, folder, patients, *, splits="held_out", parents=None, end="2010-12-31", **settings):
        self.names = list(patients)
        rows = [
            {"subject_id": number, "time": time and datetime.fromisoformat(time), "code": code}
            for number, events in enumerate(patients.values())
            for time, code in events
        ]
        root, numbers = folder / "meds", list(range(len(patients)))
        tables = {
            "data/0": pa.Table.from_pylist(rows),
            "metadata/subject_ids": pa.table({"subject_id": numbers, "source_id": self.names}),
        }
        if splits:
            splits = dict.fromkeys(patients, splits) if isinstance(splits, str) else splits
            ids = [self.names.index(name) for name in splits]
            tables["metadata/subject_splits"] = pa.table({"subject_id": ids, "split": list(splits.values())})
        if parents:
            tables["metadata/codes"] = pa.table({"code": list(parents), "parent_codes": list(parents.values())})
        for name, table in tables.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(table, root / f"{name}.parquet")
        self.data = DataConfig(source="meds", path=str(root), cache=str(folder / "cache"), end=end, **settings)
        self.events = load_events(self.data)

    def cohort(self, name="population", **settings):
        return load_cohort(self.events, self.data, design(name, **settings))

    def named(self, table):
        """Rows by (name, day of t)."""
        rows = {(self.names[row["subject_id"]], str(row["prediction_time"].date())): row for row in table.to_pylist()}
        assert len(rows) == len(table)
        return rows

    def rows(self, name="population", **settings):
        return self.named(pq.ParquetFile(self.cohort(name, **settings).rows_file).read())

    def labels(self, t="2008-12-31", **settings):
        return {name: row["boolean_value"] for (name, day), row in self.rows(**settings).items() if day == t}

    def eligible(self, as_of, config=None, **data):
        rows, left_out = eligible(self.events, replace(self.data, **data), config or design(), as_of)
        return rows, count_reasons(left_out)
