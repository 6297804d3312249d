"""A run's two phases on prepared data, from fresh weights or an earlier run's."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catchfm.base import recipes, storage
from catchfm.base.ranks import FIRST_RANK
from catchfm.cohort.build import load_cohorts
from catchfm.cohort.config import as_list
from catchfm.cohort.tasks import ANY_CANCER, expand
from catchfm.config import Config
from catchfm.data.fitted_on import FittedOn
from catchfm.data.samples import Samples
from catchfm.data.vocabulary import Vocabulary
from catchfm.errors import UserError
from catchfm.runs.folder import RunFolder
from catchfm.runs.follow_up import follow_up_of
from catchfm.runs.members import member_configs
from catchfm.runs.prepare import Prepared
from catchfm.training import phases
from catchfm.training.combination import Combination
from catchfm.training.forecaster import Forecaster
from catchfm.training.gradient import Decoder, Pretrainable
from catchfm.training.plugin import Plugin
from catchfm.training.registry import plugin_class
from catchfm.training.saved import SavedModel
from catchfm.training.trainer import make_trainer

_OTHER_OUTCOME = "other"


def new_model(config: Config, vocabulary: Vocabulary) -> Plugin:
    return plugin_class(config.model["name"])(config.model_config, vocabulary)


def pretrains(config: Config) -> bool:
    return any(_is_a(each, Pretrainable) and not each.pretrain.skipped for each in _models(config))


def learns_outcomes(config: Config) -> bool:
    """Whether its pretrained weights have seen what became of their patients."""
    return any(map(_forecasts, _models(config)))


def has_learnt_task(weights: SavedModel, config: Config) -> bool:
    """Whether a hazard head may have taught them its outcome. Only shipped tasks are known to differ from others."""
    learnt = set(weights.learnt_outcomes)
    own = set(_outcome_names(config))
    return bool(learnt) and bool(learnt & own or _OTHER_OUTCOME in learnt | own)


def _outcome_names(config: Config) -> list[str]:
    if config.cohort.labels:
        return [_OTHER_OUTCOME]
    distinct = recipes.shipped("task").keys() - {ANY_CANCER}
    return [task if task in distinct else _OTHER_OUTCOME for task in expand(as_list(config.cohort.task))]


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
    cases = order[is_case[order]]
    others = order[~is_case[order]]
    kept = [group[: ceil(fraction * len(group))] for group in (cases, others)]
    return rows.filter(np.isin(patient, np.concatenate(kept)))


def without_patients(rows: pa.Table, subject_ids: pa.Array) -> pa.Table:
    return rows.filter(~pc.field("subject_id").isin(subject_ids)) if len(subject_ids) else rows


def require_unseen_cases(data: Prepared, seen: dict[str, pa.Array]) -> None:
    """Refuse a split in which too little is left without the patients whom the model has seen."""
    assert data.cohort
    for split, patients in seen.items():
        for rows in (data.cohort.population(split), data.cohort.rows(split)):
            labels = without_patients(rows, patients)["boolean_value"].to_numpy()
            if labels.all() or not labels.any():
                raise UserError(
                    f"Without the patients on whom the model was fitted, the {split} split has {labels.sum():,} cases "
                    f"in {len(labels):,} rows: use other patients, or the splits that the model was fitted with."
                )


def check_model(config: Config) -> None:
    """Refuse what can be refused before any data is read."""
    if config.train.skipped and not pretrains(config):
        raise UserError("There is nothing to do: training has no steps, and nothing is pretrained.")
    make_trainer(new_model(config, Vocabulary.empty()), config.trainer)
    members = member_configs(config)
    for name, member in members.items():
        model = new_model(member, Vocabulary.empty())
        make_trainer(model, member.trainer)
        if model.stores_training_data:
            raise UserError(
                f"The model of {name} is its training data, which is never saved: leave it out of model.members."
            )
    if start := _start(config):
        _check_start(config, start)
        for name, saved in start.members.items():
            if name in members and _is_a(members[name], Pretrainable):
                _check_start(members[name], saved)


def _check_start(config: Config, start: SavedModel) -> None:
    name = config.model["name"]
    if start.card["plugin"] != name or not any(_is_a(each, Pretrainable) for each in _models(config)):
        raise UserError(f"{name} cannot start from the {start.card['plugin']} in pretrain.start_from.")
    plugin = plugin_class(name)
    for key in plugin.architecture if issubclass(plugin, Pretrainable) else ():
        if (needed := getattr(start.config, key)) != config.model[key]:
            raise UserError(f"The weights of pretrain.start_from need model.{key}={needed}.")


@dataclass
class Fitting:
    config: Config
    data: Prepared
    folder: RunFolder
    # A model that stores its training data is never written, so only this can evaluate it.
    _unsaved_model: Plugin | None = field(default=None, init=False, repr=False)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        if earlier := earlier_vocabulary(self.config):
            return earlier
        if self.folder.pretrained.exists():  # an older version may have drawn it from other patients
            return SavedModel(self.folder.pretrained).vocabulary
        start = _start(self.config)
        known = start.vocabulary if start else Vocabulary.empty()
        # A code that comes only after all that the model learns from must count as unknown.
        until = self.data.end if pretrains(self.config) else pc.max(self.data.rows("train")["last_day"]).as_py()
        patients = self.data.shards.locate(self._learnt_from["subject_id"])
        return known.grown(self.data.shards, patients, self.config.vocabulary, until)

    @cached_property
    def seen(self) -> pa.Array:
        """The tuning and held-out patients on whom the weights of pretrain.start_from were fitted."""
        tested = self.data.patients("tuning", "held_out")
        return self._inherited.among(tested, self.data.shards) if self._inherited else pa.array([], pa.int64())

    def run(self, model: Plugin | None = None) -> dict[str, Any]:
        """Fit what is not yet fitted, and return what metrics.json says of it.

        A caller that wants the trained model in memory passes one from `new_model`.
        """
        start = _start(self.config)
        # What would refuse training must do so before any time goes into pretraining.
        labelled = self._labelled_samples() if self.data.cohort else None
        if FIRST_RANK:
            self.fitted_on().save(self.folder.fitted_on)

        summary: dict[str, Any] = {"resumed_from_step": 0, "left_out_as_fitted_on": len(self.seen)}
        if pretrains(self.config):
            job = self._job("pretrain", start, self.folder.pretrained if self.data.tasks else self.folder.model)
            summary["resumed_from_step"] += job.steps_done
            summary["pretrain"] = _pretraining_summary(self.config, self._pretrain(self.config, job))
            start = SavedModel(job.result)
        if labelled:
            job = self._job("train", start, self.folder.model)
            summary["resumed_from_step"] += job.steps_done
            summary["train"] = self._train(model or self.new_model(), *labelled, job)
        if FIRST_RANK:
            storage.remove(self.folder.checkpoints)
        return summary

    def new_model(self) -> Plugin:
        return new_model(self.config, self.vocabulary)

    def fitted_model(self) -> Plugin:
        """After `run`. It is loaded from its folder, as `score` would load it, unless it could not be saved."""
        return self._unsaved_model or SavedModel(self.folder.model).load()

    @property
    def model_folders(self) -> dict[str, Path]:
        """Where each phase leaves its model."""
        return {"pretrain": self.folder.pretrained, "train": self.folder.model}

    def fitted_on(self) -> FittedOn:
        shards = self.data.shards
        patients = self.data.patients("pretrain", "train") if self.data.cohort else self._learnt_from
        record = FittedOn.of(patients, shards, pretraining=True)
        if self.data.cohort:
            record += FittedOn.of(self.data.patients("tuning"), shards, pretraining=False)
        return record + self._inherited if self._inherited else record

    def _labelled_samples(self) -> tuple[Samples, Samples]:
        """Those of train and of tuning."""
        rows = labelled_share(self.data.rows("train"), self.config.train.label_fraction, self.config.seed)
        train = self.data.samples(rows, self.vocabulary)
        tuning = self.data.samples(without_patients(self.data.rows("tuning"), self.seen), self.vocabulary)
        if self.config.pretrain.start_from:
            train.require_known_codes()
            self._require_withheld_unseen()
            require_unseen_cases(self.data, {"tuning": self.seen, "held_out": self.seen})
        return train, tuning

    def _require_withheld_unseen(self) -> None:
        if not (self._inherited and len(self._withheld)):
            return
        withheld = self.data.splits.filter(pc.field("subject_id").isin(self._withheld))
        if seen := len(self._inherited.among(withheld, self.data.shards)):
            raise UserError(
                f"The weights of pretrain.start_from have learnt the outcomes of {seen:,} patients whose labels "
                "train.label_fraction withholds. Leave out one of the two keys."
            )

    def _pretrain(self, config: Config, job: phases.PhaseJob) -> SavedModel:
        model = new_model(config, self.vocabulary)
        if job.result.exists():
            return SavedModel(job.result)
        if isinstance(model, Combination):
            members = {name: member for name, member in member_configs(config).items() if pretrains(member)}
            saved = {name: self._pretrain(member, _member_job(job, name, member)) for name, member in members.items()}
            return phases.publish_pretrained(model, saved, job)
        if isinstance(model, Forecaster) and _forecasts(config):
            tasks = list((self.data.tasks or load_cohorts(self.data.events, config.data, config.cohort)).values())
            patients = {"train": self._learnt_from, "tuning": self.data.patients("tuning")}
            train, tuning = (
                follow_up_of(self.data, tasks, people["subject_id"].combine_chunks(), split, self.vocabulary)
                for split, people in patients.items()
            )
            return phases.pretrain_on_outcomes(model, train, tuning, config.pretrain, job)
        assert isinstance(model, Decoder)
        records = self.data.records(config.cohort.pretrain_split, self.vocabulary)
        return phases.pretrain(model, records, self.data.records("tuning", self.vocabulary), config.pretrain, job)

    def _train(self, model: Plugin, train: Samples, tuning: Samples, job: phases.PhaseJob) -> dict[str, Any]:
        if isinstance(model, Combination) and not job.result.exists():
            members = {}
            for name, member in member_configs(self.config).items():
                own_job = _member_job(job, name, member)
                members[name] = phases.train(new_model(member, self.vocabulary), train, tuning, member.train, own_job)
            model.hold(members)
        saved = phases.train(model, train, tuning, self.config.train, job)
        state = saved.card["training"]
        if model.stores_training_data:
            self._unsaved_model = model
        return {
            "steps": state["step"],
            "best_step": state["best_step"],
            "seconds": _seconds(saved),
            "rows": len(train),
            "cases": int(train.labels.sum()),
            **_speed(state, "samples"),
        }

    @cached_property
    def _inherited(self) -> FittedOn | None:
        start = _start(self.config)
        if start is None:
            return None
        run = RunFolder(start.path.parent)
        everyone = FittedOn.load(run.fitted_on)
        if start.path == run.pretrained:
            return everyone.in_pretraining().inherited()
        return everyone.inherited()

    @cached_property
    def _learnt_from(self) -> pa.Table:
        """The patients of the vocabulary and of pretraining.

        A decoder that pretrains on patients set aside owes nothing to the others, so any fold may start from it.
        """
        if pretrains(self.config) and not learns_outcomes(self.config):
            return self.data.patients(self.config.cohort.pretrain_split)
        return without_patients(self.data.patients("pretrain", "train"), self._withheld)

    @cached_property
    def _withheld(self) -> pa.Array:
        """For a model that learns outcomes: all who lie outside any task's labelled share, as records show labels."""
        fraction = self.config.train.label_fraction
        withheld = np.zeros(0, np.int64)
        start = _start(self.config)
        if fraction < 1 and (learns_outcomes(self.config) or (start and has_learnt_task(start, self.config))):
            for rows in (task.rows("train") for task in self.data.tasks.values()):
                kept = labelled_share(rows, fraction, self.config.seed)
                withheld = np.union1d(withheld, np.setdiff1d(rows["subject_id"], kept["subject_id"]))
        return pa.array(withheld)

    def _job(self, phase: str, start: SavedModel | None, result: Path) -> phases.PhaseJob:
        learnt = set(start.learnt_outcomes if start else ())
        if phase == "pretrain" and learns_outcomes(self.config):
            learnt.update(_outcome_names(self.config))
        return phases.PhaseJob(
            plugin=self.config.model["name"],
            seed=self.config.seed,
            trainer=self.config.trainer,
            start_from=start,
            checkpoints=self.folder.checkpoints / phase,
            logs=self.folder.path / "logs" / phase,
            result=result,
            specificity=self.config.evaluation.specificity,
            learnt_outcomes=tuple(sorted(learnt)),
        )


def _models(config: Config) -> list[Config]:
    """A combination's members, or else the model itself."""
    return list(member_configs(config).values()) or [config]


def _is_a(config: Config, base: type[Plugin]) -> bool:
    return issubclass(plugin_class(config.model["name"]), base)


def _forecasts(config: Config) -> bool:
    plugin = plugin_class(config.model["name"])
    return issubclass(plugin, Forecaster) and plugin.forecasts(config.model_config)


def _member_job(job: phases.PhaseJob, name: str, member: Config) -> phases.PhaseJob:
    return replace(job.for_member(name, member.model["name"]), trainer=member.trainer)


def _pretraining_summary(config: Config, saved: SavedModel) -> dict[str, Any]:
    """A combination's is that of its first member that pretrains."""
    if members := saved.members:
        name = next(iter(members))
        return _pretraining_summary(member_configs(config)[name], members[name]) | {"seconds": _seconds(saved)}
    model = saved.new_model()
    state = saved.card["training"]
    _, last_loss = state["curves"]["tuning_loss"][-1]
    items = state["step"] * config.pretrain.batch_size
    unit, count = "records", items
    if isinstance(model, Decoder):
        unit, count = "tokens", round(items * saved.card["features"].get("block_tokens", model.record_view().context))
    return {
        "loss": last_loss,
        "vocabulary_size": len(saved.vocabulary),
        "steps": state["step"],
        unit: count,
        "seconds": state["seconds"],
        **_speed(state, unit),
    }


def _seconds(saved: SavedModel) -> float:
    return saved.card["training"]["seconds"] + sum(map(_seconds, saved.members.values()))


def _start(config: Config) -> SavedModel | None:
    """The pretrained weights of the run that pretrain.start_from names, or the model folder that it names."""
    if not config.pretrain.start_from:
        return None
    return SavedModel(RunFolder(Path(config.pretrain.start_from).expanduser()).earliest_model)


def _speed(state: dict[str, Any], unit: str) -> dict[str, Any]:
    """Of the steps after the warm-up, without validation and checkpoints."""
    seconds = state["timed_seconds"]
    speed = {f"{unit}_per_second": state["timed_targets"] / seconds if seconds else None}
    if state.get("seconds_at_peak"):
        speed["mfu"] = state["seconds_at_peak"] / seconds
    speed["execution"] = state.get("execution", {})
    return speed
