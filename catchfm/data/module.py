"""The LightningDataModules. Batches depend on the data and the seed alone. Ranks and workers only share them out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from lightning import LightningDataModule, Trainer
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_convert, get_worker_info

from catchfm.data.micro_batches import MicroBatchLimit
from catchfm.data.samples import Samples
from catchfm.data.streams import SampleStream, Stream, View


class MicroBatch(NamedTuple):
    """One forward pass. A rank with nothing to do gets a dummy one, since sharded ranks must move in step."""

    inputs: Any
    targets: Any
    is_dummy: bool

    @property
    def loss_weight(self) -> int:
        """A dummy's loss is multiplied by 0 and not skipped, as its backward pass must join the others' reductions."""
        return 0 if self.is_dummy else 1


class Step(NamedTuple):
    number: int  # from 0
    micro_batches: list[MicroBatch]  # this rank's
    num_targets: int  # over all ranks
    flops: float  # this rank's, or 0 if they are not counted


class Loading(NamedTuple):
    limit: MicroBatchLimit
    workers: int


@dataclass(frozen=True)
class StepDataset(Dataset[Step]):
    """The first `items` of a stream, as one rank sees them."""

    stream: Stream
    items: int
    batch_size: int
    limit: MicroBatchLimit
    rank: int = 0
    ranks: int = 1
    count_flops: Callable[[Any, Any], float] | None = None

    def __len__(self) -> int:
        return ceil(self.items / self.batch_size)

    def __getitem__(self, number: int) -> Step:
        start = number * self.batch_size
        stop = min(start + self.batch_size, self.items)
        edges = self.limit.edges(self._costs(start, stop), self.ranks)
        micro_batches = []
        flops = 0.0
        for position in range(self.rank, len(edges) - 1, self.ranks):
            first = start + edges[position]
            last = start + edges[position + 1]
            is_dummy = first == last
            loaded = self.stream.load(start, start + 1) if is_dummy else self.stream.load(first, last)
            inputs, targets = default_convert(loaded)
            micro_batches.append(MicroBatch(inputs, targets, is_dummy))
            if self.count_flops and not is_dummy:
                flops += self.count_flops(inputs, targets)
        return Step(number, micro_batches, self.stream.targets(start, stop), flops)

    def _costs(self, start: int, stop: int) -> np.ndarray:
        if self.limit.count_tokens and isinstance(self.stream, SampleStream):
            return self.limit.count_tokens(self.stream.histories(start, stop))
        return np.ones(stop - start, np.int64)


@dataclass(eq=False)
class TrainingData(LightningDataModule):
    """Steps `first_step` to `steps` of one stream, and the first `tuning_items` of another for validation."""

    train: Stream
    tuning: Stream
    tuning_items: int
    batch_size: int
    first_step: int
    steps: int
    loading: Callable[[], Loading]  # called once the ranks have started, and know each other's memory
    count_flops: Callable[[Any, Any], float] | None = None

    def __post_init__(self) -> None:
        super().__init__()

    def train_dataloader(self) -> DataLoader[Step]:
        steps = replace(self._steps(self.train, self.steps * self.batch_size), count_flops=self.count_flops)
        return _loader(steps, self.trainer, self.loading().workers, sampler=range(self.first_step, self.steps))

    def val_dataloader(self) -> DataLoader[Step]:
        return _loader(self._steps(self.tuning, self.tuning_items), self.trainer, self.loading().workers)

    def _steps(self, stream: Stream, items: int) -> StepDataset:
        assert self.trainer
        return StepDataset(
            stream, items, self.batch_size, self.loading().limit, self.trainer.global_rank, self.trainer.world_size
        )


class ScoringBatch(NamedTuple):
    rows: Any  # of the samples
    inputs: Any


@dataclass(frozen=True)
class ScoringBatches(IterableDataset[ScoringBatch]):
    """Every sample once, streamed from the shards. Each worker of each rank reads its own stretch of them."""

    samples: Samples
    view: View
    limit: MicroBatchLimit
    rank: int = 0
    ranks: int = 1

    def __iter__(self) -> Iterator[ScoringBatch]:
        info = get_worker_info()
        worker = info.id if info else 0
        workers = info.num_workers if info else 1
        for rows, histories in self.samples.stream(self.rank * workers + worker, self.ranks * workers):
            for within, micro_batch in self.limit.split(histories):
                yield ScoringBatch(rows[within], self.view(micro_batch))


@dataclass(eq=False)
class ScoringData(LightningDataModule):
    samples: Samples
    view: View
    loading: Loading

    def __post_init__(self) -> None:
        super().__init__()

    def predict_dataloader(self) -> DataLoader[ScoringBatch]:
        assert self.trainer
        batches = ScoringBatches(
            self.samples, self.view, self.loading.limit, self.trainer.global_rank, self.trainer.world_size
        )
        return _loader(batches, self.trainer, self.loading.workers)


def _loader(batches: Dataset[Any], trainer: Trainer | None, workers: int, **options: Any) -> DataLoader[Any]:
    assert trainer
    return DataLoader(
        batches,
        batch_size=None,
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,
        pin_memory=trainer.strategy.root_device.type == "cuda",
        **options,
    )
