"""A run's two phases on prepared data, from fresh weights or an earlier run's."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catchfm import storage
from catchfm.config import Config
from catchfm.data.fitted_on import FittedOn
from catchfm.data.vocabulary import Vocabulary
from catchfm.errors import UserError
from catchfm.preparation import Prepared
from catchfm.progress import FIRST_RANK
from catchfm.run_folder import RunFolder
from catchfm.training import phases
from catchfm.training.gradient import Decoder
from catchfm.training.plugin import Plugin
from catchfm.training.registry import plugin_class
from catchfm.training.saved import SavedModel
from catchfm.training.trainer import make_trainer


def new_model(config: Config, vocabulary: Vocabulary) -> Plugin:
    return plugin_class(config.model["name"])(config.model_config, vocabulary)


def pretrains(config: Config) -> bool:
    return issubclass(plugin_class(config.model["name"]), Decoder) and not config.pretrain.skipped


def earlier_vocabulary(config: Config) -> Vocabulary | None:
    """The vocabulary of pretrain.start_from, unless pretraining goes on and lets it grow."""
    start = _start(config)
    return start.vocabulary if start and not pretrains(config) else None


def labelled_share(rows: pa.Table, fraction: float, seed: int) -> pa.Table:
    """The rows of that share of the cases' patients and of the others. A smaller share lies within a larger one."""
    if fraction == 1:
        return rows
    patients, patient = np.unique(rows["subject_id"].to_numpy(), return_inverse=True)
    is_case = np.bincount(patient, rows["boolean_value"].to_numpy()) > 0
    order = np.random.default_rng(seed).permutation(len(patients))
    kept = [group[: ceil(fraction * len(group))] for group in (order[is_case[order]], order[~is_case[order]])]
    return rows.filter(np.isin(patient, np.concatenate(kept)))


def without(rows: pa.Table, subject_ids: pa.Array) -> pa.Table:
    return rows.filter(~pc.field("subject_id").isin(subject_ids)) if len(subject_ids) else rows


def require_unseen_cases(data: Prepared, seen: dict[str, pa.Array]) -> None:
    """Refuse a split in which too little is left without the patients whom the model has seen."""
    assert data.cohort
    for split, patients in seen.items():
        for rows in (data.cohort.population(split), data.cohort.rows(split)):
            labels = without(rows, patients)["boolean_value"].to_numpy()
            if labels.all() or not labels.any():
                raise UserError(
                    f"Without the patients on whom the model was fitted, the {split} split has {labels.sum():,} cases "
                    f"in {len(labels):,} rows: use other patients, or the splits that the model was fitted with."
                )


def check_model(config: Config) -> None:
    """Refuse what can be refused before any data is read."""
    if config.train.skipped and not pretrains(config):
        raise UserError("There is nothing to do: training has no steps, and nothing is pretrained.")
    model = new_model(config, Vocabulary.empty())
    make_trainer(model, config.trainer)
    if start := _start(config):
        if not isinstance(model, Decoder) or start.card["plugin"] != config.model["name"]:
            raise UserError(
                f"{config.model['name']} cannot start from the {start.card['plugin']} in pretrain.start_from."
            )
        for key in model.architecture:
            if (needed := getattr(start.config, key)) != config.model[key]:
                raise UserError(f"The weights of pretrain.start_from need model.{key}={needed}.")


@dataclass(frozen=True)
class Fitting:
    config: Config
    data: Prepared
    folder: RunFolder

    @cached_property
    def vocabulary(self) -> Vocabulary:
        if earlier := earlier_vocabulary(self.config):
            return earlier
        known = start.vocabulary if (start := _start(self.config)) else Vocabulary.empty()
        # A code that comes only after all that the model learns from must count as unknown.
        until = self.data.end if pretrains(self.config) else pc.max(self.data.rows("train")["last_day"]).as_py()
        patients = self.data.index_rows(*self._vocabulary_splits)
        return known.grown(self.data.shards, patients, self.config.vocabulary, until)

    @cached_property
    def seen(self) -> pa.Array:
        """The tuning and held-out patients on whom the weights of pretrain.start_from were fitted."""
        tested = self.data.patients("tuning", "held_out")
        return self._inherited.among(tested, self.data.shards) if self._inherited else pa.array([], pa.int64())

    def run(self) -> dict[str, Any]:
        """Fit what is not yet fitted, and return what metrics.json says of it."""
        config, data, folder, start = self.config, self.data, self.folder, _start(self.config)
        summary: dict[str, Any] = {"resumed_from_step": 0, "left_out_as_fitted_on": len(self.seen)}
        if data.cohort:
            labelled = labelled_share(data.rows("train"), config.train.label_fraction, config.seed)
            samples = data.samples(labelled, self.vocabulary)
            tuning = data.samples(without(data.rows("tuning"), self.seen), self.vocabulary)
            if start:
                samples.require_known_codes()
                require_unseen_cases(data, {"tuning": self.seen, "held_out": self.seen})
        if FIRST_RANK:
            self.fitted_on().save(folder.fitted_on)
        if pretrains(config):
            job = self._job("pretrain", start, folder.pretrained if data.cohort else folder.model)
            summary["resumed_from_step"] += job.steps_done
            records, unseen = (
                data.records(split, self.vocabulary) for split in (config.cohort.pretrain_split, "tuning")
            )
            model = self._new_model()
            start = phases.pretrain(model, records, unseen, config.pretrain, job)
            summary["pretrain"] = _pretraining_summary(start, config.pretrain.batch_size * model.record_view().context)
        if data.cohort:
            job = self._job("train", start, folder.model)
            summary["resumed_from_step"] += job.steps_done
            record = phases.train(self._new_model(), samples, tuning, config.train, job).card["training"]
            summary["train"] = {"steps": record["step"], "best_step": record["best_step"], "seconds": record["seconds"]}
            summary["train"] |= {"rows": len(samples), "cases": int(samples.labels.sum())} | _speed(record, "samples")
        if FIRST_RANK:
            storage.remove(folder.checkpoints)
        return summary

    def fitted_model(self) -> Plugin:
        return SavedModel(self.folder.model).load()

    @property
    def model_folders(self) -> dict[str, Path]:
        """Where each phase leaves its model."""
        return {"pretrain": self.folder.pretrained, "train": self.folder.model}

    def fitted_on(self) -> FittedOn:
        shards = self.data.shards
        splits = ("pretrain", "train") if self.data.cohort else self._vocabulary_splits
        record = FittedOn.of(self.data.patients(*splits), shards, pretraining=True)
        if self.data.cohort:
            record += FittedOn.of(self.data.patients("tuning"), shards, pretraining=False)
        return record + self._inherited if self._inherited else record

    def _new_model(self) -> Any:
        return new_model(self.config, self.vocabulary)

    @cached_property
    def _inherited(self) -> FittedOn | None:
        if not (start := _start(self.config)):
            return None
        run = RunFolder(start.path.parent)
        everyone = FittedOn.load(run.fitted_on)
        return (everyone.in_pretraining() if start.path == run.pretrained else everyone).inherited()

    @property
    def _vocabulary_splits(self) -> tuple[str, ...]:
        """Weights that pretrain on patients set aside owe nothing to the others, so any fold may start from them."""
        return (self.config.cohort.pretrain_split,) if pretrains(self.config) else ("pretrain", "train")

    def _job(self, phase: str, start: SavedModel | None, result: Path) -> phases.Job:
        config, folder = self.config, self.folder
        return phases.Job(
            config.model["name"],
            config.seed,
            config.trainer,
            start,
            folder.checkpoints / phase,
            folder.path / "logs" / phase,
            result,
            config.evaluation.specificity,
        )


def _start(config: Config) -> SavedModel | None:
    """The pretrained weights of the run that pretrain.start_from names, or the model folder that it names."""
    if not config.pretrain.start_from:
        return None
    return SavedModel(RunFolder(Path(config.pretrain.start_from).expanduser()).earliest_model)


def _pretraining_summary(model: SavedModel, tokens_per_step: int) -> dict[str, Any]:
    record = model.card["training"]
    return {
        "loss": record["curves"]["tuning_loss"][-1][1],
        "vocabulary_size": len(model.vocabulary),
        "steps": record["step"],
        "tokens": record["step"] * tokens_per_step,
        "seconds": record["seconds"],
        **_speed(record, "tokens"),
    }


def _speed(record: dict[str, Any], unit: str) -> dict[str, Any]:
    """Of the steps after the warm-up, without validation and checkpoints."""
    seconds, at_peak = record["timed_seconds"], record.get("seconds_at_peak")
    speed = {f"{unit}_per_second": record["timed_targets"] / seconds if seconds else None}
    return speed | ({"mfu": at_peak / seconds} if at_peak else {}) | {"execution": record.get("execution", {})}
