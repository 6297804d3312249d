"""Checkpoints of a phase: sharded, published by a rename, and loaded on any number of devices, as data alone."""

import json
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch.distributed.checkpoint as dcp
from lightning import Trainer
from torch import Tensor, nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

from catchfm.base import storage
from catchfm.errors import UserError
from catchfm.training.private_apis import read_checkpoint_metadata


@dataclass
class TrainingState:
    """How far a phase has come. A checkpoint holds it as record.json, and a model's card as `training`."""

    step: int = 0
    # Each curve is a list of [step, value].
    curves: dict[str, list[list[float]]] = field(default_factory=lambda: {"loss": [], "tuning_loss": []})
    best_step: int = 0
    timed_targets: int = 0
    timed_seconds: float = 0.0
    seconds_at_peak: float = 0.0  # that the timed steps' FLOPs would have taken
    execution: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Checkpoints:
    folder: Path
    # Format 1 forecast by other layers. Its checkpoint gives the weights that remain, and the phase starts from them.
    trains_hazard_head: bool = False

    def latest(self) -> Path | None:
        return max(self.folder.glob("step-*"), default=None)

    def state(self) -> TrainingState:
        state = self._recorded_state()
        return TrainingState() if self._is_only_a_start(state) else state

    def _recorded_state(self) -> TrainingState:
        latest = self.latest()
        if latest is None:
            return TrainingState()
        try:
            return TrainingState(**json.loads((latest / "record.json").read_bytes()))
        except (ValueError, TypeError, FileNotFoundError):
            raise self._damaged() from None

    def _is_only_a_start(self, state: TrainingState) -> bool:
        return self.trains_hazard_head and not state.execution  # which format 1 did not record

    def save(self, trainer: Trainer, network: nn.Module, best: dict[str, Tensor], state: TrainingState) -> None:
        path = self.folder / f"step-{state.step:09d}"
        earlier = set(self.folder.glob("step-*")) - {path}
        if trainer.is_global_zero:
            storage.remove(path)  # the one that this phase started from may have that name
        with written_together(trainer, path) as partial:
            try:
                dcp.save(_state_dict(trainer, network, best), checkpoint_id=partial)
            except dcp.CheckpointException:
                raise UserError(f"A checkpoint could not be written to {self.folder}. Is the disk full?") from None
            if trainer.is_global_zero:
                storage.write_json(partial / "record.json", asdict(state))
        if trainer.is_global_zero:
            for folder in earlier:
                storage.remove(folder)

    def restore(self, trainer: Trainer, network: nn.Module, best: dict[str, Tensor]) -> None:
        latest = self.latest()
        if latest is None:
            return
        tensors = _state_dict(trainer, network, best)
        is_start = self._is_only_a_start(self._recorded_state())
        planner = _TensorsOnlyPlanner(allow_partial_load=is_start)
        wanted = {"weights": tensors["weights"]} if is_start else tensors
        try:
            dcp.load(wanted, storage_reader=_SafeReader(latest), planner=planner)
        except (dcp.CheckpointException, pickle.UnpicklingError, EOFError, FileNotFoundError):
            raise self._damaged() from None
        set_state_dict(
            network, trainer.optimizers, model_state_dict=tensors["weights"], optim_state_dict=tensors["adam"]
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


class _SafeReader(dcp.FileSystemReader):
    def __init__(self, checkpoint: Path) -> None:
        super().__init__(checkpoint)
        # Read here, as torch logs a traceback for any error in `read_metadata`.
        self._index = read_checkpoint_metadata(checkpoint)

    def read_metadata(self, *_: Any, **__: Any) -> dcp.Metadata:
        return self._index


class _TensorsOnlyPlanner(dcp.DefaultLoadPlanner):
    def load_bytes(self, *_: Any, **__: Any) -> None:
        """These pickles hold the optimiser's settings, which the config has given it already."""


def _state_dict(trainer: Trainer, network: nn.Module, best: dict[str, Tensor]) -> dict[str, Any]:
    weights, adam = get_state_dict(network, trainer.optimizers)
    return {"weights": weights, "adam": adam, "best": best}
