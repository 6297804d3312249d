"""An ensemble beside its own members, from one run of all the tasks, with no calibration or report."""

import numpy as np
import pyarrow as pa

from catchfm.config import load_config
from catchfm.runs.fit import Fitting, earlier_vocabulary
from catchfm.runs.folder import RunFolder
from catchfm.runs.prepare import prepare
from catchfm.runs.tasks import task_runs


def member_scores(overrides, out):
    """Each task's name, and its held-out rows with a column of log-odds for the ensemble and each member."""
    data = prepare(load_config("ensemble", [*overrides, f"out={out}", "trainer.logger=false"]))
    folder = RunFolder(out)
    out.mkdir(parents=True, exist_ok=True)
    Fitting(data.config, data, folder).run()
    for name, config in task_runs(data, folder).items():
        own = prepare(config, earlier_vocabulary(config), events=data.events)
        folder.task(name).path.mkdir(parents=True, exist_ok=True)
        fitting = Fitting(config, own, folder.task(name))
        fitting.run()
        model = fitting.fitted_model()
        rows = own.rows("held_out")
        scores = np.concatenate([model.member_scores(batch) for batch in own.samples(rows, model.vocabulary).batches()])
        columns = dict(zip(model.features["members"], scores.T, strict=True))
        columns["ensemble"] = scores @ model.features["weights"]
        for column, values in columns.items():
            rows = rows.append_column(column, pa.array(values))
        yield name, rows
