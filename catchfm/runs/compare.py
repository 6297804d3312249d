"""`catchfm compare`: finished runs beside each other and beside comparators, task by task."""

from pathlib import Path

import pyarrow as pa
from pyarrow import csv

from catchfm.cohort.build import load_cohorts
from catchfm.errors import UserError
from catchfm.evaluation.comparators.loading import Scores, files_by_task, load_scores
from catchfm.evaluation.config import EvaluationConfig
from catchfm.report.compare import compare
from catchfm.runs.config import config_of_run
from catchfm.runs.folder import RunFolder
from catchfm.sources.convert import load_events


def compare_tasks(runs: list[Path], out: Path, comparators: dict[str, str | None]) -> pa.Table:
    """The lines of compare.csv. For runs of several tasks, those of each shared task's, with a column `task`."""
    files = EvaluationConfig(comparators=comparators).comparators
    tasks = [RunFolder(run).task_folders for run in runs]
    if not any(tasks):
        compare(runs, out, _scores(runs[0], files) if runs and files else {})
        names_as_text = csv.ConvertOptions(column_types={"run": "string", "reference": "string"})
        return csv.read_csv(out / "compare.csv", convert_options=names_as_text)
    shared = [name for name in tasks[0] if all(name in each for each in tasks)]
    if not shared:
        raise UserError(
            "These runs have no task in common. Of a run of several tasks, one can be given as RUN/tasks/NAME."
        )
    tables = []
    for name, own in files_by_task(files, shared).items():
        if len(runs) == 1 and files and not any(own.values()):
            continue
        table = compare_tasks([each[name].path for each in tasks], RunFolder(out).task(name).path, own)
        tables.append(table.append_column("task", pa.repeat(name, len(table))))
    return pa.concat_tables(tables, promote_options="permissive")


def _scores(run: Path, files: dict[str, str | None]) -> dict[str, Scores]:
    """On the run's own records, which must still be where it read them."""
    if not (RunFolder(run).is_finished and RunFolder(run).config_file.exists()):
        raise UserError(f"{run} is not a finished run: give a run's `out` folder.")
    config = config_of_run(run, (), "compare", (), same_records=True)
    events = load_events(config.data)
    cohorts = load_cohorts(events, config.data, config.cohort)
    return load_scores(files, events, config.data, cohorts)[config.cohort.name]
