"""`ensemble` and its members, for three cancers in one run on 30,000 simulated patients.

    python -m tests.benchmarks.simulated_ensemble OUT [--fm] [KEY=VALUE...]

Intervals come from a bootstrap over the held-out patients that all models share. `--fm` adds `fm_tiny`.
"""

import sys
from pathlib import Path

from tests.benchmarks.members import scored_rows
from tests.benchmarks.real_ensemble import chosen, measure, show


def main(folder, *arguments):
    out = Path(folder).resolve()
    configs, models, overrides = chosen(arguments)
    data = ["data.patients=30000", "cohort.task=[lung,liver,pancreatic]", f"data.cache={out.parent / 'cache'}"]
    show(measure([scored_rows(configs, [*data, *overrides], "simulated", out)], models), models)


if __name__ == "__main__":
    main(*sys.argv[1:])
