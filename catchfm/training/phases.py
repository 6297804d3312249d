"""Pretraining and training. Each leaves a model folder, and is not repeated once it has."""

import gc
from dataclasses import asdict, dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from catchfm import storage
from catchfm.data.samples import Samples
from catchfm.data.streams import BlockStream, SampleStream
from catchfm.errors import UserError
from catchfm.progress import FIRST_RANK
from catchfm.training.checkpoints import Checkpoints, Record, written_together
from catchfm.training.config import PhaseConfig, PretrainConfig, TrainConfig
from catchfm.training.gradient import Decoder, GradientPlugin, Phase
from catchfm.training.plugin import FittedPlugin, Plugin
from catchfm.training.saved import SavedModel, save_model
from catchfm.training.trainer import fit_by_gradients, fit_in_one_step, make_trainer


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
        unseen = BlockStream(tuning, model.record_view(), 0, repeat=False)
        _fit(model, model.pretraining_stream(records, job.seed), unseen, config, job)
    return SavedModel(job.result)


def train(model: Plugin, samples: Samples, tuning: Samples, config: TrainConfig, job: Job) -> SavedModel:
    if model.is_its_data:
        storage.remove(job.result)  # it holds no fitted model to go on from
    if not job.result.exists():
        random = np.random.default_rng(job.seed)
        # Tuning is thinned as training is, so that its loss is least where the model is best.
        tuning = tuning[tuning.thinned(config.negatives_per_case, random)]
        if isinstance(model, FittedPlugin):
            samples = samples[samples.thinned(config.negatives_per_case, random)]
        model.start_from = job.start_folder
        model.features = model.select_features(samples)
        if isinstance(model, GradientPlugin):
            stream = SampleStream(samples, model.view(), job.seed, config.negatives_per_case)
            _fit(model, stream, SampleStream(tuning, model.view(), job.seed), config, job)
        else:
            _fit(model, samples, tuning, config, job)
    return SavedModel(job.result)


def _fit(model: Plugin, train: Any, tuning: Any, config: PhaseConfig, job: Job) -> None:
    gc.collect()  # an earlier phase's Trainer and model refer to each other, and still hold their memory
    started, trainer = perf_counter(), make_trainer(model, job.trainer, job.logs)

    def publish(record: Record) -> None:
        with written_together(trainer, job.result) as folder:
            save_model(model, job.plugin, asdict(record) | {"seconds": perf_counter() - started}, folder)
        if FIRST_RANK:
            storage.remove(job.checkpoints)

    if isinstance(model, FittedPlugin):
        fit_in_one_step(trainer, model, train, tuning, job.seed)
        publish(Record())
    else:
        assert isinstance(model, GradientPlugin)
        model.phase = Phase(config, model.steps(config, train.items_per_epoch), job.seed, job.start_folder)
        fit_by_gradients(trainer, model, train, tuning, job.checkpoints, publish)
