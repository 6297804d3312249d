"""A run, from source files to a report."""

from pathlib import Path
from typing import Any

from catchfm import storage
from catchfm.assessment import assess, has_scores
from catchfm.config import Config
from catchfm.fitting import Fitting, check_model, earlier_vocabulary
from catchfm.planning import require_enough_memory
from catchfm.preparation import prepare
from catchfm.progress import FIRST_RANK
from catchfm.run_folder import RunFolder
from catchfm.training.saved import SavedModel


def run(config: Config, *, held_out: bool = True) -> dict[str, Any]:
    """Return the run's metrics. A stopped run goes on from its last checkpoint, and a finished one is only read.

    Without `held_out` it stops once `tuning` is scored, as a candidate in a search does.
    """
    folder = RunFolder(Path(config.out).expanduser())
    if not folder.metrics_file.exists():
        check_model(config)
        require_enough_memory(config)
    with folder.claimed():
        folder.require_same_config(config)
        config = folder.under_its_rules(config)
        page = folder.data_page if FIRST_RANK and not folder.has_results else None
        data = prepare(config, earlier_vocabulary(config), page)  # events, cohort, shards
        if data.cohort:
            data.cohort.require_cases()
        folder.begin(config, data.digest, data.cohort)
        if folder.metrics_file.exists():
            SavedModel(folder.model).verify()
            return folder.metrics()
        if not held_out and has_scores(folder.path):
            return {}

        fitting = Fitting(config, data, folder)
        require_enough_memory(config, len(fitting.vocabulary))
        summary = fitting.run()  # pretraining, training
        if not data.cohort:
            if FIRST_RANK:
                storage.write_json(folder.metrics_file, summary)
            return summary

        splits = ("tuning", "held_out") if held_out else ("tuning",)
        scored = assess(fitting.fitted_model(), data, dict.fromkeys(splits, fitting.seen))  # predictions
        if not FIRST_RANK:
            return summary
        screener = scored.calibrated(SavedModel(folder.model), data.cohort.case_control)
        screener.save()
        scored.write_scores(folder.path, screener.calibration)
        if not held_out:
            return {}
        return scored.write_results(folder.path, screener.calibration, fitting.model_folders, summary)
