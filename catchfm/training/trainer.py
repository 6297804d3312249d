"""The one Trainer, which fits and scores every plugin on any number of devices."""

import inspect
import logging
import os
import warnings
from collections.abc import Callable
from functools import partial
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.strategies import ModelParallelStrategy

from catchfm.data.module import StreamModule
from catchfm.data.samples import Samples
from catchfm.data.streams import SampleStream, Stream
from catchfm.errors import UserError, unknown
from catchfm.progress import progress
from catchfm.training import hardware
from catchfm.training.checkpoints import Checkpoints, Record
from catchfm.training.gradient import GradientPlugin
from catchfm.training.plugin import FittedPlugin, Plugin
from catchfm.training.supervisor import Supervisor

# Lightning's keys whose work is done here, with the key to use in their place.
_REPLACED = {
    "max_steps": "train.max_steps",
    "min_steps": "train.patience",
    "max_epochs": "train.epochs",
    "min_epochs": "train.patience",
    "max_time": "train.max_steps",
    "fast_dev_run": "train.max_steps",
    "overfit_batches": "train.max_steps",
    "limit_train_batches": "train.max_steps",
    "limit_predict_batches": "data.patients",
    "limit_val_batches": "train.eval_batches",
    "val_check_interval": "train.eval_every",
    "accumulate_grad_batches": "train.micro_batch_size",
    "gradient_clip_val": "train.clip_norm",
    "enable_checkpointing": "train.checkpoint_seconds",
    "strategy": "trainer.devices",
    "use_distributed_sampler": "trainer.devices",
}
_PRECISIONS = ("32-true", "bf16-mixed")
# Warnings that a user can do nothing about, or that do not apply to how the Trainer is used here.
_NOISE = (
    "does not have many workers",
    "configure_optimizers` returned `None`",
    "treespec, LeafSpec",
    "returned a view tensor",
    "`tensorboardX` has been removed",
    "smaller than the logging interval",
    "torch.distributed is disabled, unavailable or uninitialized",
)


def make_trainer(model: Plugin, settings: dict[str, Any], logs: Path | None = None) -> Trainer:
    """A Trainer with the config's `trainer` settings. On more than one device it shards with FSDP2."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", f".*({'|'.join(_NOISE)})")
    for key in settings:
        if key in _REPLACED:
            raise UserError(f"trainer.{key} is not used here. Set {_REPLACED[key]} instead.")
        if key not in (keys := inspect.signature(Trainer).parameters):
            raise unknown("key", f"trainer.{key}", (f"trainer.{name}" for name in keys))
    single, (launched, nodes, environment) = isinstance(model, FittedPlugin), _launched()
    options: dict[str, Any] = {
        "accelerator": "cuda" if torch.cuda.is_available() else "cpu",
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "enable_checkpointing": False,
        "use_distributed_sampler": False,
        "max_epochs": 1,
        "default_root_dir": logs,
        **({"devices": launched // nodes, "num_nodes": nodes} if launched else {}),
        "plugins": environment,
        **settings,
        **({} if logs else {"logger": False}),
        **({"accelerator": "cpu", "devices": 1, "num_nodes": 1, "precision": "32-true"} if single else {}),
    }
    try:
        found = Trainer(**options)
        device, ranks = found.strategy.root_device, found.num_devices * found.num_nodes
        if launched and ranks != launched:
            wanted = "this model runs in one" if single else f"trainer.devices and trainer.num_nodes ask for {ranks}"
            raise UserError(f"{launched} processes were launched, but {wanted}.")
        if "precision" not in options and hardware.has_bf16(device) and (device.type != "cpu" or model.bf16_on_cpu):
            options["precision"] = "bf16-mixed"
        if ranks > 1:
            options["strategy"] = ModelParallelStrategy(data_parallel_size=ranks, tensor_parallel_size=1)
        trainer = Trainer(**options)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise UserError(f"Lightning refuses the trainer settings: {' '.join(str(error).split())}") from None
    if trainer.precision not in _PRECISIONS:
        raise UserError(f"trainer.precision must be {' or '.join(_PRECISIONS)}.")
    # Lightning's handler exits with 0 on SIGTERM, and on several ranks it can deadlock.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    return trainer


def fit_by_gradients(
    trainer: Trainer,
    model: GradientPlugin,
    train: Stream,
    tuning: Stream,
    folder: Path,
    publish: Callable[[Record], None],
) -> None:
    """Run the model's phase, from the last checkpoint in `folder` if there is one, and publish the result."""
    assert model.phase
    config, available = model.phase.config, ceil(tuning.items_per_epoch)
    data = StreamModule(
        train=train,
        steps=model.phase.steps,
        evaluated=tuning,
        evaluated_items=min(available, config.eval_batches * config.batch_size) if config.eval_batches else available,
        batch_size=config.batch_size,
        micro_batch_size=config.micro_batch_size,
        workers=config.workers,
    )
    epochs = model.phase.steps * config.batch_size / train.items_per_epoch
    label = f"Pretraining, {epochs:,.2f} epochs" if model.phase.pretraining else "Training"
    with progress(label, model.phase.steps) as advance:
        supervisor = Supervisor(model, data, Checkpoints(folder), advance)
        trainer.callbacks.append(supervisor)  # type: ignore[attr-defined]
        with supervisor.catching_signals():
            trainer.fit(model, datamodule=data)
            publish(supervisor.record)
            supervisor.stop_if_signalled()


def fit_in_one_step(trainer: Trainer, model: FittedPlugin, train: Samples, tuning: Samples, seed: int) -> None:
    with progress("Training"):
        trainer.fit(model, train_dataloaders=iter([partial(model.fit, train, tuning, seed)]))


def predict(model: Plugin, samples: Samples, settings: dict[str, Any]) -> np.ndarray:
    """Each sample's log-odds, exactly once and in order. Every rank holds the whole model and scores its own share."""
    trainer = make_trainer(model, settings)
    data = StreamModule(
        evaluated=SampleStream(samples, model.view()),
        evaluated_items=len(samples),
        batch_size=model.scoring_batch_size,
        micro_batch_size=model.scoring_batch_size,
        workers=0,
    )
    with progress("Scoring", len(samples)) as advance:
        trainer.callbacks.append(_advancing(advance))  # type: ignore[attr-defined]
        steps: Any = trainer.predict(model, datamodule=data)
    model.cpu()  # the sharding strategy leaves it on its GPU
    log_odds = torch.zeros(len(samples), dtype=torch.float64)
    for first, values in (part for step in steps for part in step):
        log_odds.numpy()[first : first + len(values)] = values
    log_odds = trainer.strategy.reduce(log_odds.to(trainer.strategy.root_device), reduce_op="sum").cpu()
    if not log_odds.isfinite().all():
        raise UserError("The model gives scores that are not finite. Train it again with a lower learning rate.")
    return log_odds.numpy()


def _launched() -> tuple[int, int, ClusterEnvironment]:
    """The processes that torchrun or srun started, and their nodes. With none, Lightning starts them itself.

    Lightning's own detection misses srun in an interactive job, and takes a batch script with no srun for one with it.
    """
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return int(os.environ["WORLD_SIZE"]), int(os.environ["GROUP_WORLD_SIZE"]), TorchElasticEnvironment()
    if (tasks := int(os.environ.get("SLURM_STEP_NUM_TASKS", "1"))) > 1:
        return tasks, int(os.environ["SLURM_STEP_NUM_NODES"]), SLURMEnvironment(auto_requeue=False)
    return 0, 1, LightningEnvironment()


def _advancing(advance: Callable[[float], None]) -> LambdaCallback:
    return LambdaCallback(on_predict_batch_end=lambda _trainer, _model, _outputs, step, *_: advance(step.targets))
