"""Pretraining and training. Each leaves a model folder, and is not repeated once it has."""

import gc
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from lightning import Trainer
from scipy.special import logit

from catchfm.base import storage
from catchfm.base.progress import console, progress
from catchfm.base.ranks import FIRST_RANK
from catchfm.data.samples import Samples
from catchfm.data.streams import BlockStream, SampleStream, Stream
from catchfm.errors import UserError
from catchfm.training.checkpoints import Checkpoints, TrainingState, written_together
from catchfm.training.combination import Combination
from catchfm.training.config import MAX_EPOCHS, PhaseConfig, PretrainConfig, TrainConfig
from catchfm.training.forecaster import Forecaster
from catchfm.training.gradient import Decoder, GradientPlugin
from catchfm.training.hardware import Devices
from catchfm.training.loop import fit_by_gradients
from catchfm.training.outcomes import FollowUp
from catchfm.training.plugin import FittedPlugin, Plugin
from catchfm.training.saved import SavedModel, save_model
from catchfm.training.steps import Phase
from catchfm.training.trainer import make_trainer


@dataclass(frozen=True)
class PhaseJob:
    """What a phase is told besides its data."""

    plugin: str
    seed: int
    trainer: dict[str, Any]
    start_from: SavedModel | None
    checkpoints: Path
    logs: Path
    result: Path
    specificity: float = 0.99  # at which sensitivity is measured on tuning
    learnt_outcomes: tuple[str, ...] = ()  # the tasks whose outcomes a hazard head will have taught the weights
    trains_hazard_head: bool = False

    @property
    def saved(self) -> Checkpoints:
        return Checkpoints(self.checkpoints, self.trains_hazard_head)

    @property
    def start_folder(self) -> Path | None:
        return self.start_from.path if self.start_from else None

    def for_member(self, name: str, plugin: str) -> "PhaseJob":
        """The same phase for one member of a combination, whose work is kept among this job's checkpoints."""
        return replace(
            self,
            plugin=plugin,
            start_from=self.start_from.members.get(name) if self.start_from else None,
            checkpoints=self.checkpoints / "members" / name / "checkpoints",
            logs=self.logs / name,
            result=self.checkpoints / "members" / name / "model",
        )

    @property
    def steps_done(self) -> int:
        if self.result.exists():
            return SavedModel(self.result).card["training"]["step"]
        return self.saved.state().step


def pretrain(model: Decoder, records: Samples, tuning: Samples, config: PretrainConfig, job: PhaseJob) -> SavedModel:
    if job.result.exists():
        return SavedModel(job.result)
    _require_records(records, tuning)
    _pretrain_decoder(model, BlockStream(records, model.record_view(), job.seed), records, tuning, config, job)
    return SavedModel(job.result)


def pretrain_on_outcomes(
    model: Forecaster, train: FollowUp, tuning: FollowUp, config: PretrainConfig, job: PhaseJob
) -> SavedModel:
    """The loss on `tuning` is only reported: it chooses nothing."""
    if job.result.exists():
        return SavedModel(job.result)
    _require_records(train.records, tuning.records)
    job = replace(job, trains_hazard_head=True)
    model.fit_pretraining_features(train, job.start_folder)
    stream = model.forecasting_stream(train, job.seed)
    if isinstance(model, Decoder):
        _pretrain_decoder(model, stream, train.records, tuning.records, config, job)
    else:
        _fit_network(model, stream, model.forecasting_stream(tuning, 0), config, job)
    return SavedModel(job.result)


def _pretrain_decoder(
    model: Decoder, stream: Stream, records: Samples, tuning: Samples, config: PretrainConfig, job: PhaseJob
) -> None:
    """Whatever else it learns, its loss on tuning is that of next codes."""
    if note := budget_note(model, config, stream.items_per_epoch):
        console.print(note)
    _, block_tokens = model.pretraining_blocks(records)
    model.features["block_tokens"] = block_tokens
    tuning_stream = BlockStream(tuning, model.record_view(), seed=0, repeat=False)
    _fit_network(model, stream, tuning_stream, config, job, tokens_per_item=block_tokens)


def publish_pretrained(model: Combination, members: dict[str, SavedModel], job: PhaseJob) -> SavedModel:
    """Save a combination's pretrained members as one model, with the curves of the first."""
    model.hold(members)
    _, publish = _start_job(model, job)
    publish(TrainingState(curves=next(iter(members.values())).card["training"]["curves"]))
    return SavedModel(job.result)


def _require_records(train: Samples, tuning: Samples) -> None:
    if not (len(train) and len(tuning)):
        raise UserError(
            f"Pretraining needs patients with records in two splits, and has {len(train)} and {len(tuning)}."
        )


def budget_note(model: Decoder, config: PretrainConfig, blocks_per_epoch: float) -> str | None:
    """A sentence, if there is too little data to spend the FLOP budget on."""
    budgeted = model.budgeted_steps(config)
    steps = model.steps(config, blocks_per_epoch)
    if budgeted is None or budgeted <= steps:
        return None
    return (
        f"pretrain.flops pays for {budgeted * config.batch_size / max(blocks_per_epoch, 1e-9):,.1f} epochs of these "
        f"records, so pretraining stops at {MAX_EPOCHS}: {steps:,} of {budgeted:,} steps. A smaller model would suit "
        "them better, and pretrain.max_steps sets any length."
    )


def train(model: Plugin, samples: Samples, tuning: Samples, config: TrainConfig, job: PhaseJob) -> SavedModel:
    if model.stores_training_data:
        storage.remove(job.result)  # it holds no fitted model to go on from
    if job.result.exists():
        return SavedModel(job.result)

    samples = samples[np.flatnonzero(samples.weights)]  # the others' labels are unknown
    tuning = tuning[np.flatnonzero(tuning.weights)]
    # Tuning is downsampled as training is, so that its loss is least where the model is best.
    rng = np.random.default_rng(job.seed)
    all_controls = int((~tuning.labels).sum())
    tuning = tuning[tuning.downsample_negatives(config.negatives_per_case, rng)]
    drawn_controls = int((~tuning.labels).sum())

    if isinstance(model, GradientPlugin):
        model.fit_features(samples, job.start_folder)
        stream = SampleStream(samples, model.view(), job.seed, config.negatives_per_case)
        _fit_network(
            model,
            stream,
            SampleStream(tuning, model.view(), job.seed),
            config,
            job,
            tokens_per_item=_tokens_per_sample(model, stream),
            base_log_odds=float(logit((samples.labels.sum() + 0.5) / (stream.items_per_epoch + 1))),
            control_weight=all_controls / max(drawn_controls, 1),
        )
    else:
        assert isinstance(model, FittedPlugin)
        samples = samples[samples.downsample_negatives(config.negatives_per_case, rng)]
        model.fit_features(samples, job.start_folder)
        _fit_in_one_step(model, samples, tuning, job)
    return SavedModel(job.result)


def _tokens_per_sample(model: Plugin, stream: SampleStream) -> float:
    """Of a decoder, from the first few."""
    if not isinstance(model, Decoder):
        return 0.0
    return float(model.count_tokens(stream.histories(0, 256)).mean())


def _fit_network(
    model: GradientPlugin,
    train: Stream,
    tuning: Stream,
    config: PhaseConfig,
    job: PhaseJob,
    *,
    tokens_per_item: float = 0.0,
    base_log_odds: float = 0.0,
    control_weight: float = 1.0,
) -> None:
    trainer, publish = _start_job(model, job)
    phase = Phase(
        config,
        # A checkpoint may lie past the end, if its FLOP budget is for more epochs than a budget may have.
        steps=max(model.steps(config, train.items_per_epoch), job.steps_done + 1),
        seed=job.seed,
        start_from=job.start_folder,
        devices=Devices.of(trainer),
        tokens_per_item=tokens_per_item,
        specificity=job.specificity,
        base_log_odds=base_log_odds,
        control_weight=control_weight,
    )
    fit_by_gradients(trainer, model, phase, train, tuning, job.saved, publish)


def _fit_in_one_step(model: FittedPlugin, train: Samples, tuning: Samples, job: PhaseJob) -> None:
    trainer, publish = _start_job(model, job)
    only_batch = partial(model.fit, train, tuning, job.seed)  # which FittedPlugin.training_step calls
    with progress("Training"):
        trainer.fit(model, train_dataloaders=iter([only_batch]))
    publish(TrainingState())


def _start_job(model: Plugin, job: PhaseJob) -> tuple[Trainer, Callable[[TrainingState], None]]:
    """A Trainer, and the function that saves the fitted model and deletes the checkpoints."""
    gc.collect()  # an earlier phase's Trainer and model refer to each other, and still hold their memory
    started = perf_counter()
    trainer = make_trainer(model, job.trainer, job.logs)

    def publish(state: TrainingState) -> None:
        with written_together(trainer, job.result) as folder:
            facts = {"seconds": perf_counter() - started, "learnt_outcomes": job.learnt_outcomes}
            save_model(model, job.plugin, asdict(state) | facts, folder)
        if FIRST_RANK:
            storage.remove(job.checkpoints)

    return trainer, publish
