"""A run, from source files to a report."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from catchfm import storage
from catchfm.cohort.build import resolved
from catchfm.config import Config
from catchfm.evaluation.calibration import Calibration
from catchfm.evaluation.results import Evidence, write_results
from catchfm.fitting import Fitting, check_model
from catchfm.planning import require_fit
from catchfm.preparation import prepare
from catchfm.progress import FIRST_RANK
from catchfm.run_folder import RunFolder
from catchfm.screening import Screener, with_log_odds
from catchfm.sources.simulator.truth import true_risk
from catchfm.training.saved import SavedModel
from catchfm.training.trainer import predict


def run(config: Config) -> dict[str, Any]:
    """Return the run's metrics. A stopped run goes on from its last checkpoint, and a finished one is only read."""
    folder = RunFolder(Path(config.out).expanduser())
    check_model(config)
    require_fit(config)
    with folder.claimed():
        folder.require_same_config(config)
        data = prepare(config)
        if data.cohort:
            data.cohort.require_cases()
        folder.begin(config, data.digest, data.cohort)
        if folder.metrics_file.exists():
            return json.loads(folder.metrics_file.read_bytes())

        fitting = Fitting(config, data, folder)
        require_fit(config, len(fitting.vocabulary))
        if FIRST_RANK:
            fitting.fitted_on().save(folder.fitted_on)
        summary = fitting.run()
        if data.cohort:
            return _evaluate(fitting, summary)
        if FIRST_RANK:
            storage.write_json(folder.metrics_file, summary)
        return summary


def _evaluate(fitting: Fitting, summary: dict[str, Any]) -> dict[str, Any]:
    """Score with the saved model, calibrate it on tuning, and use held_out once."""
    config, data, folder, cohort = fitting.config, fitting.data, fitting.folder, fitting.data.cohort
    assert cohort
    saved = SavedModel(folder.model)
    tables = [cohort.population("tuning"), cohort.population("held_out"), cohort.in_gap()]
    tables = [fitting.unseen(rows) for rows in tables + ([cohort.rows("held_out")] if cohort.case_control else [])]
    samples = data.samples(
        pa.concat_tables(rows.select(["subject_id", "last_day"]) for rows in tables), saved.vocabulary
    )
    log_odds = np.split(predict(saved.load(), samples, config.trainer), np.cumsum([len(rows) for rows in tables]))
    if not FIRST_RANK:
        return summary

    tuning, held_out, in_gap, *design = map(with_log_odds, tables, log_odds)
    calibration = Calibration.fit(tuning, cohort.case_control, config.evaluation.specificity)
    Screener(saved, resolved(config.cohort), calibration).save()
    phases = {"pretrain": folder.pretrained, "train": folder.model}
    rules = config.cohort
    evidence = Evidence(
        cohort=cohort,
        calibration=calibration,
        tuning=tuning,
        held_out=held_out,
        in_gap=in_gap,
        design_held_out=design[0] if design else None,
        true_risk=None
        if rules.labels
        else true_risk(data.events, rules.task, held_out, rules.gap_months, rules.horizon_months),
        source=data.events.info,
        model=config.model["name"],
        config=asdict(config),
        curves={name: SavedModel(path).card["training"]["curves"] for name, path in phases.items() if path.exists()},
        extra=summary | {"codes": data.samples(held_out, saved.vocabulary).count_codes()},
    )
    return write_results(folder.path, evidence, config.evaluation, config.seed)
