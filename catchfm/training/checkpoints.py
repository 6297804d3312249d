"""Checkpoints of a phase: sharded, published by a rename, and loaded on any number of devices, as data alone."""

import json
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path, PosixPath
from typing import Any

import torch
import torch.distributed.checkpoint as sharded
from lightning import Trainer
from torch import Tensor, nn
from torch.distributed.checkpoint.filesystem import _StorageInfo
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

from catchfm import storage
from catchfm.errors import UserError


@dataclass
class Record:
    """How far a phase has come."""

    step: int = 0
    curves: dict[str, list[list[float]]] = field(default_factory=lambda: {"loss": [], "tuning_loss": []})
    best_step: int = 0
    timed_targets: int = 0
    timed_seconds: float = 0.0
    seconds_at_peak: float = 0.0  # that the timed steps' FLOPs would have taken
    execution: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Checkpoints:
    folder: Path

    def latest(self) -> Path | None:
        return max(self.folder.glob("step-*"), default=None)

    def record(self) -> Record:
        latest = self.latest()
        try:
            return Record(**json.loads((latest / "record.json").read_bytes())) if latest else Record()
        except (ValueError, TypeError, FileNotFoundError):
            raise self._damaged() from None

    def save(self, trainer: Trainer, network: nn.Module, best: dict[str, Tensor], record: Record) -> None:
        path, earlier = self.folder / f"step-{record.step:09d}", list(self.folder.glob("step-*"))
        with written_together(trainer, path) as partial:
            try:
                sharded.save(_state(trainer, network, best), checkpoint_id=partial)
            except sharded.CheckpointException:
                raise UserError(f"A checkpoint could not be written to {self.folder}. Is the disk full?") from None
            if trainer.is_global_zero:
                storage.write_json(partial / "record.json", asdict(record))
        if trainer.is_global_zero:
            for folder in earlier:
                storage.remove(folder)

    def restore(self, trainer: Trainer, network: nn.Module, best: dict[str, Tensor]) -> None:
        if latest := self.latest():
            state = _state(trainer, network, best)
            try:
                sharded.load(state, storage_reader=_Reader(latest), planner=_TensorsOnly())
            except (sharded.CheckpointException, pickle.UnpicklingError, EOFError, FileNotFoundError):
                raise self._damaged() from None
            set_state_dict(
                network, trainer.optimizers, model_state_dict=state["weights"], optim_state_dict=state["adam"]
            )

    def _damaged(self) -> UserError:
        return UserError(f"The checkpoint {self.latest()} is damaged. Delete it to start this phase again.")


@contextmanager
def written_together(trainer: Trainer, path: Path) -> Iterator[Path]:
    """`storage.atomic` for a folder that all ranks fill."""
    with storage.atomic(path, folder=True) if trainer.is_global_zero else nullcontext(path) as partial:
        yield trainer.strategy.broadcast(partial)
        trainer.strategy.barrier()
    trainer.strategy.barrier()


class _Index(pickle.Unpickler):
    """torch pickles a checkpoint's index. This builds only the plain records that one is made of."""

    def find_class(self, module: str, name: str) -> Any:
        found = getattr(sys.modules.get(module), name, None)
        record = isinstance(found, type) and found.__module__ == sharded.Metadata.__module__
        others = _StorageInfo, PosixPath, torch.Size, torch.serialization._get_layout
        if not (record or isinstance(found, torch.dtype) or found in others):
            raise pickle.UnpicklingError
        return found


class _Reader(sharded.FileSystemReader):
    def __init__(self, checkpoint: Path) -> None:
        super().__init__(checkpoint)
        # Read here, as torch logs a traceback for any error in `read_metadata`.
        with (checkpoint / ".metadata").open("rb") as file:
            self._index = _Index(file).load()

    def read_metadata(self, *_: Any, **__: Any) -> sharded.Metadata:
        return self._index


class _TensorsOnly(sharded.DefaultLoadPlanner):
    def load_bytes(self, *_: Any, **__: Any) -> None:
        """These pickles hold the optimiser's settings, which the config has given it already."""


def _state(trainer: Trainer, network: nn.Module, best: dict[str, Tensor]) -> dict[str, Any]:
    weights, adam = get_state_dict(network, trainer.optimizers)
    return {"weights": weights, "adam": adam, "best": best}
