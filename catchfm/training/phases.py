"""Pretraining and training. Each leaves a model folder, and is not repeated once it has."""

import gc
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from catchfm import storage
from catchfm.data.samples import Samples
from catchfm.data.streams import BlockStream, SampleStream
from catchfm.errors import UserError
from catchfm.progress import FIRST_RANK, console, progress
from catchfm.training.checkpoints import Checkpoints, Record, written_together
from catchfm.training.config import MOST_EPOCHS, PhaseConfig, PretrainConfig, TrainConfig
from catchfm.training.gradient import Decoder, GradientPlugin, Phase
from catchfm.training.hardware import Devices
from catchfm.training.loop import fit_by_gradients
from catchfm.training.plugin import FittedPlugin, Plugin
from catchfm.training.saved import SavedModel, save_model
from catchfm.training.trainer import make_trainer


@dataclass(frozen=True)
class Job:
    """What a phase is told besides its data."""

    plugin: str
    seed: int
    trainer: dict[str, Any]
    start_from: SavedModel | None
    checkpoints: Path
    logs: Path
    result: Path
    specificity: float = 0.99  # at which sensitivity is measured on tuning

    @property
    def start_folder(self) -> Path | None:
        return self.start_from.path if self.start_from else None

    @property
    def steps_done(self) -> int:
        if self.result.exists():
            return SavedModel(self.result).card["training"]["step"]
        return Checkpoints(self.checkpoints).record().step


def pretrain(model: Decoder, records: Samples, tuning: Samples, config: PretrainConfig, job: Job) -> SavedModel:
    if not job.result.exists():
        if not (len(records) and len(tuning)):
            raise UserError(
                f"Pretraining needs patients with records in two splits, and has {len(records)} and {len(tuning)}."
            )
        view, stream = model.record_view(), model.pretraining_stream(records, job.seed)
        if note := budget_note(model, config, stream.items_per_epoch):
            console.print(note)
        _fit(model, stream, BlockStream(tuning, view, 0, repeat=False), config, job, tokens_per_item=view.context)
    return SavedModel(job.result)


def budget_note(model: Decoder, config: PretrainConfig, blocks_per_epoch: float) -> str | None:
    """A sentence, if there is too little data to spend the FLOP budget on."""
    budgeted, steps = model.budgeted_steps(config), model.steps(config, blocks_per_epoch)
    if budgeted is None or budgeted <= steps:
        return None
    return (
        f"pretrain.flops pays for {budgeted * config.batch_size / max(blocks_per_epoch, 1e-9):,.1f} epochs of these "
        f"records, so pretraining stops at {MOST_EPOCHS}: {steps:,} of {budgeted:,} steps. A smaller model would suit "
        "them better, and pretrain.max_steps sets any length."
    )


def train(model: Plugin, samples: Samples, tuning: Samples, config: TrainConfig, job: Job) -> SavedModel:
    if model.is_its_data:
        storage.remove(job.result)  # it holds no fitted model to go on from
    if not job.result.exists():
        random = np.random.default_rng(job.seed)
        # Tuning is thinned as training is, so that its loss is least where the model is best.
        controls = int((~tuning.labels).sum())
        tuning = tuning[tuning.thinned(config.negatives_per_case, random)]
        control_weight = controls / max(int((~tuning.labels).sum()), 1)
        if isinstance(model, FittedPlugin):
            samples = samples[samples.thinned(config.negatives_per_case, random)]
        model.start_from = job.start_folder
        model.features = model.select_features(samples)
        if isinstance(model, GradientPlugin):
            stream = SampleStream(samples, model.view(), job.seed, config.negatives_per_case)
            facts = {"control_weight": control_weight, "tokens_per_item": _tokens_per_sample(model, stream)}
            _fit(model, stream, SampleStream(tuning, model.view(), job.seed), config, job, **facts)
        else:
            _fit(model, samples, tuning, config, job)
    return SavedModel(job.result)


def _tokens_per_sample(model: Plugin, stream: SampleStream) -> float:
    """Of a decoder, from the first few."""
    return float(model.count_tokens(stream.histories(0, 256)).mean()) if isinstance(model, Decoder) else 0.0


def _fit(model: Plugin, train: Any, tuning: Any, config: PhaseConfig, job: Job, **of_phase: float) -> None:
    gc.collect()  # an earlier phase's Trainer and model refer to each other, and still hold their memory
    started, trainer = perf_counter(), make_trainer(model, job.trainer, job.logs)

    def publish(record: Record) -> None:
        with written_together(trainer, job.result) as folder:
            save_model(model, job.plugin, asdict(record) | {"seconds": perf_counter() - started}, folder)
        if FIRST_RANK:
            storage.remove(job.checkpoints)

    if isinstance(model, FittedPlugin):
        with progress("Training"):
            trainer.fit(model, train_dataloaders=iter([partial(model.fit, train, tuning, job.seed)]))
        publish(Record())
    else:
        assert isinstance(model, GradientPlugin)
        # A checkpoint may lie past the end, if its FLOP budget is for more epochs than a budget may have.
        steps = max(model.steps(config, train.items_per_epoch), job.steps_done + 1)
        devices = Devices.of(trainer)
        model.phase = Phase(config, steps, job.seed, job.start_folder, devices, specificity=job.specificity, **of_phase)
        fit_by_gradients(trainer, model, train, tuning, Checkpoints(job.checkpoints), publish)
