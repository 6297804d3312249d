"""`ensemble` and its members, for three cancers in one run on 30,000 simulated patients.

    python -m tests.benchmarks.simulated_ensemble OUT [KEY=VALUE...]

Intervals come from a bootstrap over the held-out patients that all models share.
"""

import sys
from pathlib import Path

import pyarrow as pa

from tests.benchmarks.members import member_scores
from tests.benchmarks.real_ensemble import MODELS, measure, show


def main(folder, *overrides):
    out = Path(folder).resolve()
    data = ["data.patients=30000", "cohort.task=[lung,liver,pancreatic]", f"data.cache={out.parent / 'cache'}"]
    tables = []
    for task, rows in member_scores([*data, *overrides], out):
        rows = rows.select(["subject_id", "boolean_value", "weight", *MODELS])
        for name, value in {"dataset": "simulated", "task": task}.items():
            rows = rows.append_column(name, pa.repeat(value, len(rows)))
        tables.append(rows)
    show(measure([pa.concat_tables(tables)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
