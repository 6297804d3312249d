"""A trained model on another site, period or design, with no training."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from catchfm.base import digests, storage
from catchfm.base.ranks import FIRST_RANK
from catchfm.base.schema import flat, typed
from catchfm.cohort.config import CohortConfig
from catchfm.config import Config, Overrides, parse_overrides
from catchfm.data.fitted_on import FittedOn
from catchfm.errors import UserError
from catchfm.evaluation.periods import outcome_windows, overlap
from catchfm.evaluation.subgroups import person_columns
from catchfm.runs.config import config_of_run
from catchfm.runs.fit import require_unseen_cases
from catchfm.runs.folder import RunFolder
from catchfm.runs.model_source import write_source
from catchfm.runs.predict import Predictions, predict_splits
from catchfm.runs.prepare import Prepared, prepare
from catchfm.runs.screener import Screener

TESTABLE = ("data", "cohort", "evaluation", "trainer", "vocabulary.code_map")


def evaluate(
    run: Path, overrides: Overrides, out: Path, *, recalibrate: bool = False, new_patients: bool = False
) -> dict[str, Any]:
    """Write a run's results in `out`, and with `recalibrate` a model too. A finished folder is only read.

    `new_patients` vouches that the model was fitted on none of these people, where no record says whom it was.
    """
    screener = Screener.load(run)
    folder = RunFolder(out)
    trained = RunFolder(screener.model.path.resolve().parent)
    config = _config(trained, screener, overrides, out, recalibrate)
    if not (new_patients or trained.fitted_on.exists()):
        raise UserError(
            f"{run} does not say whom its model was fitted on. Give the whole run folder, or add --new-patients if "
            "none of these people can be among them."
        )
    fitted_on = FittedOn.load(trained.fitted_on) if trained.fitted_on.exists() else None
    calibration = {key: value for key, value in asdict(screener.calibration).items() if value is not None}
    identity = digests.digest(screener.model.card["checksums"], calibration, recalibrate)
    with folder.claimed():
        if folder.metrics_file.exists() and folder.metrics().get("evaluated", {}).get("identity") != identity:
            raise UserError(f"{out} holds the results of another model or calibration. Choose another --out.")
        folder.require_same_config(config)
        data = prepare(folder.under_its_rules(config), screener.model.vocabulary)
        assert data.cohort
        data.cohort.require_cases()
        person_columns(data.events, config.evaluation.subgroups)
        folder.begin(config, digests.digest(data.digest, identity), data.cohort, data.comparators_digest)
        if folder.metrics_file.exists():
            return folder.metrics()

        seen = _seen(data, fitted_on)
        require_unseen_cases(data, seen)
        data.samples(data.cohort.population("held_out"), screener.model.vocabulary).require_known_codes()
        scored = predict_splits(screener.model.load(), data, seen)
        if not FIRST_RANK:
            return {}
        differences = scored.profile("held_out").differences(screener.profile, screener.model.vocabulary.codes)
        if recalibrate:
            screener = scored.calibrated(screener.model, bool(screener.calibration.age_and_sex))
            _copy(screener, folder.model)
            write_source(folder.model, config.data)
            if fitted_on:
                (fitted_on + FittedOn.of(data.patients("tuning"), data.shards, False)).save(folder.fitted_on)
        scored.write_scores(out, screener.calibration)
        evaluated = {"run": str(run), "identity": identity, "recalibrated": recalibrate, "differences": differences}
        evaluated["overlap"] = _overlap(trained, scored, recalibrate)
        extra = {"evaluated": evaluated, "left_out_as_fitted_on": len(seen["held_out"])}
        phases = {"pretrain": trained.pretrained, "train": screener.model.path}
        return scored.write_results(out, screener.calibration, phases, extra)


def _config(run: RunFolder, screener: Screener, overrides: Overrides, out: Path, recalibrate: bool) -> Config:
    card = screener.model.card
    changes = {
        "cohort": {"outcome": screener.cohort.outcome} if run.config_file.exists() else asdict(screener.cohort),
        "model": {"name": card["plugin"], **card["config"]},
        "evaluation": {"specificity": screener.specificity},
        "out": str(out),
    }
    config = config_of_run(run.path, overrides, "evaluate", TESTABLE, changes=changes)
    named = flat(parse_overrides(overrides)).keys()
    if config.cohort.labels and "cohort.labels" not in named and named & {"data.source", "data.path", "cohort.task"}:
        raise UserError("The model's labels came from a file: give cohort.labels, or cohort.labels=null for a task's.")
    changed = sorted(named & {"evaluation.flagged_share", "evaluation.places"})
    if config.evaluation.specificity != screener.specificity:
        changed.append("evaluation.specificity")
    if changed and not recalibrate:
        raise UserError(f"Another {changed[0]} needs a new threshold: add --recalibrate.")
    lacking = set(config.evaluation.horizons_months) - set(screener.calibration.horizons_months)
    if "evaluation.horizons_months" in named and lacking and not recalibrate:
        raise UserError(f"The model has no risk at {min(lacking)} months: add --recalibrate to fit one.")
    return config


def _seen(data: Prepared, fitted_on: FittedOn | None) -> dict[str, pa.Array]:
    """Whom to leave out of each split. The model's own tuning patients may calibrate it again, but never test it."""
    if not fitted_on:
        return dict.fromkeys(("tuning", "held_out"), pa.array([], pa.int64()))
    records = {"tuning": fitted_on.in_pretraining(), "held_out": fitted_on}
    return {split: record.among(data.patients(split), data.shards) for split, record in records.items()}


def _overlap(trained: RunFolder, scored: Predictions, recalibrate: bool) -> dict[str, Any] | None:
    """None where the years are unknown: dates are shifted, or the model came without its run."""
    cohort_file = trained.path / "cohort.parquet"
    if scored.data.events.info.get("shifted_dates") or not (cohort_file.exists() and trained.config_file.exists()):
        return None
    rows = pq.ParquetFile(cohort_file).read(["prediction_time", "split"]).filter(pc.field("split") != "held_out")
    fitted = [outcome_windows(rows, typed(CohortConfig, trained.settings()["cohort"], "cohort"))]
    # A recalibrated model's folder has the cohort of its new site, and a record of the years before.
    if trained.metrics_file.exists() and (earlier := trained.metrics().get("evaluated", {}).get("overlap")):
        fitted.append(np.array([[earlier["fitted_from"], earlier["fitted_to"]]], "M8[M]"))
    rules = scored.data.config.cohort
    if recalibrate:
        fitted.append(outcome_windows(scored.parts["tuning"], rules))
    return overlap(np.concatenate(fitted), outcome_windows(scored.parts["held_out"], rules))


def _copy(screener: Screener, path: Path) -> None:
    storage.remove(path)
    with storage.atomic(path, folder=True) as partial:
        replace(screener, model=screener.model.copy(partial)).save()
