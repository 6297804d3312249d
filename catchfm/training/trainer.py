"""The one Trainer, which fits and scores every plugin on any number of devices."""

import inspect
import logging
import warnings
from math import ceil
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from catchfm.base.ranks import Launch, detect_launch
from catchfm.errors import UserError, unknown
from catchfm.training import hardware
from catchfm.training.plugin import FittedPlugin, Plugin
from catchfm.training.private_apis import disable_signal_handlers
from catchfm.training.sharding import ShardingStrategy
from catchfm.training.user_callbacks import check_user_classes, user_options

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
    "check_val_every_n_epoch": "train.eval_every",
    "num_sanity_val_steps": "train.eval_every",
    "use_distributed_sampler": "trainer.devices",
}
_PRECISIONS = ("32-true", "bf16-mixed")
_STRATEGIES = ("fsdp", "hsdp")
# Logging makes the host wait for the device, which costs a CPU nothing.
_GPU_LOG_EVERY = 10
# Warnings that a user can do nothing about, or that do not apply to how the Trainer is used here.
_NOISE = (
    "does not have many workers",
    "configure_optimizers` returned `None`",
    "treespec, LeafSpec",
    "nn.functional.all_gather is deprecated",
    "returned a view tensor",
    "`tensorboardX` has been removed",
    "smaller than the logging interval",
    "torch.distributed is disabled, unavailable or uninitialized",
)


def make_trainer(model: Plugin, settings: dict[str, Any], logs: Path | None = None) -> Trainer:
    """A Trainer with the config's `trainer` settings. On more than one device it shards with FSDP2.

    The user's callbacks and loggers join it only for a phase of training, which is what has a folder for `logs`.
    """
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", f".*({'|'.join(_NOISE)})")
    _check(settings)
    launch = detect_launch()
    options: dict[str, Any] = {
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "enable_checkpointing": False,
        "use_distributed_sampler": False,
        "num_sanity_val_steps": 0,
        "check_val_every_n_epoch": None,
        "max_epochs": 1,
        "default_root_dir": logs,
        "plugins": _cluster_environment(launch),
        **_default_devices(model, settings, launch),
        **settings,
        "callbacks": None,
        "logger": False,
    }
    in_one_process = isinstance(model, FittedPlugin)
    if in_one_process:
        options |= {"accelerator": "cpu", "devices": 1, "num_nodes": 1, "precision": "32-true"}
    hybrid = options.pop("strategy", None) == "hsdp"
    try:
        found = Trainer(**options)  # Lightning's reading of the devices, on which the other defaults depend
        device = found.strategy.root_device
        ranks = found.num_devices * found.num_nodes
        if launch and ranks != launch.processes:
            wanted = f"trainer.devices and trainer.num_nodes ask for {ranks}"
            if in_one_process:
                wanted = "this model runs in one"
            raise UserError(f"{launch.processes} processes were launched, but {wanted}.")
        if hardware.has_bf16(device) and (device.type != "cpu" or model.bf16_on_cpu):
            options.setdefault("precision", "bf16-mixed")
        options.setdefault("log_every_n_steps", 1 if device.type == "cpu" else _GPU_LOG_EVERY)
        if ranks > 1:
            replicas = found.num_nodes if hybrid else 1
            options["strategy"] = ShardingStrategy(replicas, ranks // replicas)
        if logs:
            options |= user_options(settings)
        trainer = Trainer(**options)
    except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
        raise UserError(f"Lightning refuses the trainer settings: {' '.join(str(error).split())}") from None
    if trainer.precision not in _PRECISIONS:
        raise UserError(f"trainer.precision must be {' or '.join(_PRECISIONS)}.")
    disable_signal_handlers(trainer)
    return trainer


def on_best_device(model: Plugin, settings: dict[str, Any]) -> Plugin:
    """The model on this process's device, for work that needs gradients and so runs outside the Trainer."""
    return model.to(make_trainer(model, settings).strategy.root_device)


def _check(settings: dict[str, Any]) -> None:
    keys = inspect.signature(Trainer).parameters
    for key in settings:
        if key in _REPLACED:
            raise UserError(f"trainer.{key} is not used here. Set {_REPLACED[key]} instead.")
        if key not in keys:
            raise unknown("key", f"trainer.{key}", (f"trainer.{name}" for name in keys))
    if (strategy := settings.get("strategy", "fsdp")) not in _STRATEGIES:
        raise unknown("trainer.strategy", str(strategy), _STRATEGIES)
    every = settings.get("log_every_n_steps", 1)
    if not isinstance(every, int) or every < 1:
        raise UserError(f"trainer.log_every_n_steps must be 1 or more, not {every}.")
    check_user_classes(settings)


def _default_devices(model: Plugin, settings: dict[str, Any], launch: Launch | None) -> dict[str, Any]:
    """Those that were launched or asked for, or else those that suit the model."""
    accelerator = "cuda" if torch.cuda.is_available() else "cpu"
    if launch:
        return {"accelerator": accelerator, "devices": launch.processes // launch.nodes, "num_nodes": launch.nodes}
    asks_for_several = settings.get("devices", 1) != 1 or settings.get("num_nodes", 1) != 1
    if model.best_on == "all_gpus" or asks_for_several:
        return {"accelerator": accelerator}
    return {"accelerator": "cpu" if model.best_on == "cpu" else accelerator, "devices": 1}


def _cluster_environment(launch: Launch | None) -> ClusterEnvironment:
    if launch is None:
        return LightningEnvironment()
    if launch.launcher == "torchrun":
        return TorchElasticEnvironment()
    try:
        return SLURMEnvironment(auto_requeue=False)
    except RuntimeError:  # its one check
        raise UserError(
            f"srun started {launch.processes} tasks without saying how many each node has. In place of -n or --ntasks, "
            f"give --nodes={launch.nodes} --ntasks-per-node={ceil(launch.processes / launch.nodes)}."
        ) from None
