"""A run, from source files to a report."""

from pathlib import Path
from typing import Any

from catchfm.base.ranks import FIRST_RANK
from catchfm.config import Config
from catchfm.runs.fit import Fitting, check_model, earlier_vocabulary, pretrains
from catchfm.runs.folder import RunFolder
from catchfm.runs.model_source import write_source
from catchfm.runs.plan import require_enough_memory
from catchfm.runs.predict import has_scores, predict_splits
from catchfm.runs.prepare import prepare_run
from catchfm.runs.tasks import finish_tasks, task_runs
from catchfm.sources.events import Events
from catchfm.training.saved import SavedModel


def run(config: Config, *, held_out: bool = True, events: Events | None = None) -> dict[str, Any]:
    """Return the run's metrics. A stopped run goes on from its last checkpoint, and a finished one is only read.

    Without `held_out` it stops once `tuning` is scored, as a candidate in a search does.
    """
    folder = RunFolder(Path(config.out).expanduser())
    if not folder.is_finished:
        check_model(config)
        require_enough_memory(config)
    with folder.claimed():
        # files -> events -> cohort -> shards
        data = prepare_run(config, folder, earlier_vocabulary(config), events)
        if folder.is_finished:
            for each in folder.task_folders.values() or [folder]:
                SavedModel(each.model).verify()
            return folder.metrics()
        if not held_out and has_scores(folder.path):
            return {}

        # shards -> view -> model
        fitting = Fitting(data.config, data, folder)
        if len(data.cohorts) > 1:
            shared = _fit(fitting) if pretrains(config) else {}
            results = {name: run(task, events=data.events) for name, task in task_runs(data, folder).items()}
            return finish_tasks(folder, results, data.skipped, shared)
        summary = _fit(fitting)
        if not data.cohort:
            return folder.finish(summary)

        # model -> predictions
        splits = ("tuning", "held_out") if held_out else ("tuning",)
        predictions = predict_splits(fitting.fitted_model(), data, dict.fromkeys(splits, fitting.seen))
        if not FIRST_RANK:
            return summary
        screener = predictions.calibrated(SavedModel(folder.model), data.cohort.case_control)
        screener.save()
        write_source(folder.model, config.data)
        predictions.write_scores(folder.path, screener.calibration)

        # predictions -> report
        if not held_out:
            return {}
        return predictions.write_results(folder.path, screener.calibration, fitting.model_folders, summary)


def _fit(fitting: Fitting) -> dict[str, Any]:
    require_enough_memory(fitting.config, len(fitting.vocabulary))
    return fitting.run()
