"""The LightningDataModule. A step's items depend on its number alone, and ranks and workers only slice them."""

from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset

from catchfm.data.streams import Stream


class Part(NamedTuple):
    """One forward pass. A rank with nothing to do gets a spare one, since sharded ranks must move in step."""

    inputs: Any
    targets: Any
    first_item: int
    spare: bool


class Step(NamedTuple):
    number: int
    parts: list[Part]  # this rank's
    targets: int  # over all ranks


@dataclass
class Steps(Dataset[Step]):
    stream: Stream
    items: int
    batch_size: int
    micro_batch_size: int | None
    rank: int
    ranks: int

    def __len__(self) -> int:
        return ceil(self.items / self.batch_size)

    def __getitem__(self, number: int) -> Step:
        start, stop = number * self.batch_size, min((number + 1) * self.batch_size, self.items)
        passes = ceil((stop - start) / (self.ranks * (self.micro_batch_size or self.batch_size)))
        edges = (start + np.arange(passes * self.ranks + 1) * (stop - start) // (passes * self.ranks)).tolist()
        mine = range(self.rank, passes * self.ranks, self.ranks)
        spans = ((edges[part], edges[part + 1]) for part in mine)
        parts = [Part(*self.stream.load(a, max(b, a + 1)), first_item=a, spare=a == b) for a, b in spans]
        return Step(number, parts, self.stream.targets(start, stop))


class StreamModule(LightningDataModule):
    """Trains for `steps` steps from `first_step`, and evaluates the first `evaluated_items` of another stream once."""

    def __init__(
        self,
        *,
        evaluated: Stream,
        evaluated_items: int,
        batch_size: int,
        micro_batch_size: int | None,
        workers: int,
        train: Stream | None = None,
        steps: int = 0,
    ) -> None:
        super().__init__()
        self.train, self.steps, self.first_step = train, steps, 0
        self.evaluated, self.evaluated_items = evaluated, evaluated_items
        self.batch_size, self.micro_batch_size, self.workers = batch_size, micro_batch_size, workers

    def train_dataloader(self) -> DataLoader[Step]:
        assert self.train
        return self._loader(self.train, self.steps * self.batch_size, self.batch_size, self.first_step)

    def predict_dataloader(self) -> DataLoader[Step]:
        assert self.trainer
        one_pass = self.trainer.world_size * (self.micro_batch_size or ceil(self.batch_size / self.trainer.world_size))
        return self._loader(self.evaluated, self.evaluated_items, one_pass, 0)

    def _loader(self, stream: Stream, items: int, batch_size: int, first_step: int) -> DataLoader[Step]:
        assert self.trainer
        steps = Steps(
            stream, items, batch_size, self.micro_batch_size, self.trainer.global_rank, self.trainer.world_size
        )
        return DataLoader(
            steps,
            batch_size=None,
            sampler=range(first_step, len(steps)),
            num_workers=self.workers,
            multiprocessing_context="fork" if self.workers else None,
            pin_memory=self.trainer.strategy.root_device.type == "cuda",
        )
