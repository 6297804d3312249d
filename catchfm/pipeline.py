"""A run, from source files to a report."""

from pathlib import Path
from typing import Any

from catchfm.base.ranks import FIRST_RANK
from catchfm.config import Config
from catchfm.runs.fit import Fitting, check_model, earlier_vocabulary
from catchfm.runs.folder import RunFolder
from catchfm.runs.plan import require_enough_memory
from catchfm.runs.predict import has_scores, predict_splits
from catchfm.runs.prepare import prepare_run
from catchfm.training.saved import SavedModel


def run(config: Config, *, held_out: bool = True) -> dict[str, Any]:
    """Return the run's metrics. A stopped run goes on from its last checkpoint, and a finished one is only read.

    Without `held_out` it stops once `tuning` is scored, as a candidate in a search does.
    """
    folder = RunFolder(Path(config.out).expanduser())
    if not folder.is_finished:
        check_model(config)
        require_enough_memory(config)
    with folder.claimed():
        # files -> events -> cohort -> shards
        data = prepare_run(config, folder, earlier_vocabulary(config))
        if folder.is_finished:
            SavedModel(folder.model).verify()
            return folder.metrics()
        if not held_out and has_scores(folder.path):
            return {}

        # shards -> view -> model
        fitting = Fitting(data.config, data, folder)
        require_enough_memory(config, len(fitting.vocabulary))
        summary = fitting.run()
        if not data.cohort:
            return folder.finish(summary)

        # model -> predictions
        splits = ("tuning", "held_out") if held_out else ("tuning",)
        predictions = predict_splits(fitting.fitted_model(), data, dict.fromkeys(splits, fitting.seen))
        if not FIRST_RANK:
            return summary
        screener = predictions.calibrated(SavedModel(folder.model), data.cohort.case_control)
        screener.save()
        predictions.write_scores(folder.path, screener.calibration)

        # predictions -> report
        if not held_out:
            return {}
        return predictions.write_results(folder.path, screener.calibration, fitting.model_folders, summary)
