"""The one Trainer, which fits and scores every plugin on any number of devices."""

import inspect
import logging
import os
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from catchfm.errors import UserError, unknown
from catchfm.training import hardware
from catchfm.training.plugin import FittedPlugin, Plugin
from catchfm.training.sharding import ShardingStrategy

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
    launched, nodes, environment = _launched()
    options: dict[str, Any] = {
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "enable_checkpointing": False,
        "use_distributed_sampler": False,
        "num_sanity_val_steps": 0,
        "check_val_every_n_epoch": None,
        "max_epochs": 1,
        "default_root_dir": logs,
        "plugins": environment,
        **_default_devices(model, settings, launched, nodes),
        **settings,
        "callbacks": None,
        "logger": False,
    }
    single = isinstance(model, FittedPlugin)
    if single:
        options |= {"accelerator": "cpu", "devices": 1, "num_nodes": 1, "precision": "32-true"}
    hybrid = options.pop("strategy", None) == "hsdp"
    try:
        found = Trainer(**options)  # Lightning's reading of the devices, on which the other defaults depend
        device, ranks = found.strategy.root_device, found.num_devices * found.num_nodes
        if launched and ranks != launched:
            wanted = "this model runs in one" if single else f"trainer.devices and trainer.num_nodes ask for {ranks}"
            raise UserError(f"{launched} processes were launched, but {wanted}.")
        if hardware.has_bf16(device) and (device.type != "cpu" or model.bf16_on_cpu):
            options.setdefault("precision", "bf16-mixed")
        options.setdefault("log_every_n_steps", 1 if device.type == "cpu" else _GPU_LOG_EVERY)
        if ranks > 1:
            replicas = found.num_nodes if hybrid else 1
            options["strategy"] = ShardingStrategy(replicas, ranks // replicas)
        trainer = Trainer(**options | (_users_own(settings) if logs else {}))
    except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
        raise UserError(f"Lightning refuses the trainer settings: {' '.join(str(error).split())}") from None
    if trainer.precision not in _PRECISIONS:
        raise UserError(f"trainer.precision must be {' or '.join(_PRECISIONS)}.")
    # Lightning's handler exits with 0 on SIGTERM, and on several ranks it can deadlock.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    return trainer


def on_best_device(model: Plugin, settings: dict[str, Any]) -> Plugin:
    """The model on this process's device, for work that needs gradients and so runs outside the Trainer."""
    return model.to(make_trainer(model, settings).strategy.root_device)


def _check(settings: dict[str, Any]) -> None:
    for key in settings:
        if key in _REPLACED:
            raise UserError(f"trainer.{key} is not used here. Set {_REPLACED[key]} instead.")
        if key not in (keys := inspect.signature(Trainer).parameters):
            raise unknown("key", f"trainer.{key}", (f"trainer.{name}" for name in keys))
    if (strategy := settings.get("strategy", "fsdp")) not in _STRATEGIES:
        raise unknown("trainer.strategy", str(strategy), _STRATEGIES)
    every = settings.get("log_every_n_steps", 1)
    if not isinstance(every, int) or every < 1:
        raise UserError(f"trainer.log_every_n_steps must be 1 or more, not {every}.")
    for key, base in {"callbacks": Callback, "logger": Logger}.items():
        for entry in _listed(settings.get(key)):
            if not isinstance(entry, base):
                _class_of(entry, base)


def _default_devices(model: Plugin, settings: dict[str, Any], launched: int, nodes: int) -> dict[str, Any]:
    """Those that were launched or asked for, or else those that suit the model."""
    accelerator = "cuda" if torch.cuda.is_available() else "cpu"
    if launched:
        return {"accelerator": accelerator, "devices": launched // nodes, "num_nodes": nodes}
    if model.best_on == "all_gpus" or settings.get("devices", 1) != 1 or settings.get("num_nodes", 1) != 1:
        return {"accelerator": accelerator}
    return {"accelerator": "cpu" if model.best_on == "cpu" else accelerator, "devices": 1}


def _users_own(settings: dict[str, Any]) -> dict[str, Any]:
    """The Trainer's arguments for the user's callbacks and loggers."""
    callbacks = [_instance(entry, Callback) for entry in _listed(settings.get("callbacks"))]
    loggers = [_instance(entry, Logger) for entry in _listed(settings.get("logger"))]
    return {
        "callbacks": callbacks,
        "logger": loggers or settings.get("logger") is not False,
        "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in callbacks),
        **({"enable_progress_bar": True} if any(isinstance(callback, ProgressBar) for callback in callbacks) else {}),
    }


def _listed(value: Any) -> list[Any]:
    if value is None or isinstance(value, bool):
        return []
    return value if isinstance(value, list) else [value]


def _instance(entry: Any, base: type) -> Any:
    """An object as it is, or one made from `class_path` and `init_args`, as Lightning's own configs name them."""
    return entry if isinstance(entry, base) else _class_of(entry, base)(**entry.get("init_args", {}))


def _class_of(entry: Any, base: type) -> type:
    kind = base.__name__
    if not (isinstance(entry, dict) and "class_path" in entry and entry.keys() <= {"class_path", "init_args"}):
        raise UserError(f"A {kind} in the trainer settings is written as {{class_path: MODULE.CLASS, init_args: ...}}.")
    module, _, name = str(entry["class_path"]).rpartition(".")
    try:
        found = getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise UserError(f"The {kind} {entry['class_path']} cannot be imported: {error}.") from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{entry['class_path']} is not a Lightning {kind}.")
    return found


def _launched() -> tuple[int, int, ClusterEnvironment]:
    """The processes that torchrun or srun started, and their nodes. With none, Lightning starts them itself.

    Lightning's own detection misses srun in an interactive job, and takes a batch script with no srun for one with it.
    """
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return int(os.environ["WORLD_SIZE"]), int(os.environ["GROUP_WORLD_SIZE"]), TorchElasticEnvironment()
    if (tasks := int(os.environ.get("SLURM_STEP_NUM_TASKS", "1"))) > 1:
        return tasks, int(os.environ["SLURM_STEP_NUM_NODES"]), SLURMEnvironment(auto_requeue=False)
    return 0, 1, LightningEnvironment()
