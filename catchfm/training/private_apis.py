"""Every private name of torch, Lightning and scikit-learn that catchfm relies on. Check these when one is upgraded.

Each is looked up only when it is used, so that a library's renaming breaks one feature and not every command.
"""

import pickle
import sys
from pathlib import Path, PosixPath
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor

# What a fitted decision tree holds, under the name that skops must be told to trust.
SKLEARN_TREE = "sklearn.tree._tree.Tree"


def disable_signal_handlers(trainer: Trainer) -> None:
    """Lightning's handler exits with 0 on SIGTERM, and on several ranks it can deadlock."""
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]


def set_step_counters(trainer: Trainer, done: int, max_steps: int) -> None:
    """Lightning's counters, as its own checkpoints would set them, so that steps and validations keep their numbers."""
    loop = trainer.fit_loop.epoch_loop
    loop.max_steps = max_steps
    loop.manual_optimization.optim_step_progress.total.completed = done
    loop.batch_progress.total.ready = done
    loop.on_load_checkpoint({"_batches_that_stepped": done})


def softmax_backward(grad_output: Tensor, output: Tensor, dim: int) -> Tensor:
    """The gradient of a softmax's input, in one kernel that rounds once."""
    return torch._softmax_backward_data(grad_output, output, dim, output.dtype)


def read_checkpoint_metadata(checkpoint: Path) -> Any:
    """The index of a distributed checkpoint. torch pickles it, and its own reader would run whatever that holds."""
    with (checkpoint / ".metadata").open("rb") as file:
        return _MetadataUnpickler(file).load()


class _MetadataUnpickler(pickle.Unpickler):
    """Builds only the plain dataclasses that an index is made of."""

    def find_class(self, module: str, name: str) -> Any:
        from torch.distributed.checkpoint import Metadata
        from torch.distributed.checkpoint.filesystem import _StorageInfo

        found = getattr(sys.modules.get(module), name, None)
        is_metadata_class = isinstance(found, type) and found.__module__ == Metadata.__module__
        also_allowed = _StorageInfo, PosixPath, torch.Size, torch.serialization._get_layout
        if not (is_metadata_class or isinstance(found, torch.dtype) or found in also_allowed):
            raise pickle.UnpicklingError
        return found
