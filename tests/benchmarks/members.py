"""A model's held-out scores beside those of any members, from one run of all the tasks, with no report."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from catchfm.config import load_config
from catchfm.runs.fit import Fitting, earlier_vocabulary
from catchfm.runs.folder import RunFolder
from catchfm.runs.prepare import prepare
from catchfm.runs.tasks import task_runs
from catchfm.training.combination import Combination


def member_scores(name, overrides, out):
    """Each task's name, and its held-out rows with a column of log-odds for that config and each member."""
    data = prepare(load_config(name, [*overrides, f"out={out}", "trainer.logger=false"]))
    folder = RunFolder(out)
    out.mkdir(parents=True, exist_ok=True)
    Fitting(data.config, data, folder).run()
    for task, config in task_runs(data, folder).items():
        own = prepare(config, earlier_vocabulary(config), events=data.events)
        folder.task(task).path.mkdir(parents=True, exist_ok=True)
        fitting = Fitting(config, own, folder.task(task))
        fitting.run()
        model = fitting.fitted_model()
        rows = own.rows("held_out")
        batches = own.samples(rows, model.vocabulary).batches()
        if isinstance(model, Combination):
            scores = np.concatenate([model.member_scores(batch) for batch in batches])
            columns = dict(zip(model.features["members"], scores.T, strict=True))
            columns[name] = scores @ model.features["weights"]
        else:
            columns = {name: np.concatenate([model.score(batch) for batch in batches])}
        rows = rows.select(["subject_id", "boolean_value", "weight"])
        for column, values in columns.items():
            rows = rows.append_column(column, pa.array(values))
        yield task, rows


def scored_rows(configs, overrides, dataset, out):
    """All the tasks' held-out rows, with each config's scores. They are kept, so a stopped benchmark goes on."""
    joined = None
    for name in configs:
        file = out / f"{name}.parquet"
        if not file.exists():
            tables = []
            for task, rows in member_scores(name, overrides, out / name):
                tables.append(rows.append_column("task", pa.repeat(f"{dataset} {task}", len(rows))))
            pq.write_table(pa.concat_tables(tables), file)
        rows = pq.read_table(file)
        assert joined is None or joined["subject_id"] == rows["subject_id"]
        joined = rows if joined is None else joined.append_column(name, rows[name])
    return joined
