"""A sweep's table, laws and figure."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow as pa

from catchfm.base import storage
from catchfm.errors import UserError
from catchfm.report.tables import write_csv
from catchfm.studies.scaling.figure import draw
from catchfm.studies.scaling.laws import PowerLaw, fit_laws, valleys
from catchfm.studies.scaling.sweep import SweepJob


def write_results(jobs: list[SweepJob], out: Path) -> tuple[PowerLaw, PowerLaw]:
    """Write runs.csv, scaling.png and laws.json from the jobs that have finished."""
    runs = [
        {"flops": job.flops, "weights": job.size.weights, "tokens": job.tokens, "loss": loss, "size": job.size.name}
        for job in jobs
        if (loss := job.loss()) is not None
    ]
    if not runs:
        raise UserError(f"No run of the sweep has finished in {out}.")
    table = pa.Table.from_pylist(runs)
    laws = tuple[PowerLaw, ...]()
    write_csv(out / "runs.csv", table)
    budgets = valleys(*(np.asarray(table[name], float) for name in ("flops", "weights", "tokens", "loss")))
    storage.remove(out / "laws.json")
    try:
        laws = for_weights, for_tokens = fit_laws(budgets)
    finally:
        draw(out / "scaling.png", budgets, laws, f"IsoFLOP sweep on {jobs[0].config.data.source} records")
    fitted_on = [valley.flops for valley in budgets if valley.bracketed]
    storage.write_json(
        out / "laws.json", {"weights": asdict(for_weights), "tokens": asdict(for_tokens), "budgets": fitted_on}
    )
    return for_weights, for_tokens
