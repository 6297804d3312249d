"""What training reads: labelled samples, or blocks of tokens, each in one seeded order that runs through the epochs."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from catchfm.base import digests, entries, storage
from catchfm.data.ragged import ragged_range
from catchfm.data.samples import Histories, Samples
from catchfm.data.views.grid import GridShards, GridView
from catchfm.data.views.tokens import Tokens

View = Callable[[Histories], Any]


class RecordView(Protocol):
    """A view that can pretrain. Its repr must name every setting that changes a record's length."""

    @property
    def context(self) -> int: ...

    def whole(self, histories: Histories) -> Tokens: ...


class Stream(Protocol):
    """An endless sequence of items, of which an epoch is `items_per_epoch`."""

    items_per_epoch: float

    def load(self, start: int, stop: int) -> tuple[Any, Any]:
        """The model input and the targets of those items."""

    def targets(self, start: int, stop: int) -> int:
        """How many targets they hold."""


class Labelled(NamedTuple):
    """The targets of samples."""

    labels: Any
    weights: Any  # for censoring


class SampleStream:
    """An item is a sample. Each epoch has every case and a new draw of the others; with no seed, all in their order."""

    def __init__(
        self, samples: Samples, view: View, seed: int | None = None, negatives_per_case: float | None = None
    ) -> None:
        self.samples = samples
        self._view = view
        self._seed = seed
        self._negatives_per_case = negatives_per_case
        self._stored = None
        if isinstance(view, GridView) and seed is not None:
            self._stored = GridShards(samples, view)
        self._order = lru_cache(2)(self._epoch_order)
        self.items_per_epoch: float = len(self._order(0))

    def load(self, start: int, stop: int) -> tuple[Any, Labelled]:
        rows = self._rows(start, stop)
        inputs = self._stored(rows) if self._stored else self._view(self.samples.cut(rows))
        return inputs, Labelled(self.samples.labels[rows].astype(np.float32), self.samples.weights[rows])

    def targets(self, start: int, stop: int) -> int:
        return stop - start

    def histories(self, start: int, stop: int) -> Histories:
        return self.samples.cut(self._rows(start, stop))

    def _rows(self, start: int, stop: int) -> np.ndarray:
        spans = _spans(start, stop, int(self.items_per_epoch))
        return np.concatenate([self._order(epoch)[first:last] for epoch, first, last in spans])

    def _epoch_order(self, epoch: int) -> np.ndarray:
        if self._seed is None:
            return np.arange(len(self.samples))
        rng = np.random.default_rng([self._seed, epoch])
        return rng.permutation(self.samples.downsample_negatives(self._negatives_per_case, rng))


class BlockStream:
    """An item is a block of `context` tokens, cut from the shuffled records laid end to end.

    Every token has its record's next token as target. A record that crosses a block's end goes on as a new sequence.
    """

    def __init__(self, records: Samples, view: RecordView, seed: int, *, repeat: bool = True) -> None:
        self._records = records
        self._view = view
        self._seed = seed
        self._repeat = repeat
        self._lengths = record_lengths(records, view) - 1  # a record's last token is only ever a target
        self._order = lru_cache(2)(self._epoch_order)
        self.tokens = int(self._lengths.sum())
        self.items_per_epoch = self.tokens / view.context

    def load(self, start: int, stop: int) -> tuple[Tokens, np.ndarray]:
        """Records `a b c $` and `d e f g $`, with a context of 4, give these two blocks:

        inputs    a b c | d    e f g
        targets   b c $ | e    f g $
        lengths     3     1      3
        """
        first = start * self._view.context
        count = self.targets(start, stop)
        rows = []
        offsets = []
        for epoch, span_start, span_stop in _spans(first, first + count, self.tokens):
            order, starts = self._order(epoch)
            overlapping = slice(np.searchsorted(starts, span_start, "right") - 1, np.searchsorted(starts, span_stop))
            rows.append(order[overlapping])
            offsets.append(starts[overlapping] + epoch * self.tokens - first)
        tokens = self._view.whole(self._records.cut(np.concatenate(rows)))
        # These count inputs from the first one wanted, so the first record may start below 0.
        record_starts = np.concatenate(offsets)
        block_starts = np.arange(0, count, self._view.context)
        sequence_starts = np.union1d(record_starts[1:], block_starts)
        lengths = np.diff(sequence_starts, append=count)
        # In `tokens`, each earlier record also has its last token.
        earlier_records = np.searchsorted(record_starts, sequence_starts, "right") - 1
        starts = sequence_starts - record_starts[0] + earlier_records
        return tokens.pieces(starts, lengths), tokens.ids[ragged_range(starts + 1, lengths)]

    def targets(self, start: int, stop: int) -> int:
        end = stop * self._view.context
        if not self._repeat:
            end = min(end, self.tokens)
        return end - start * self._view.context

    def _epoch_order(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """The records in that epoch's order, and the token at which each starts."""
        order = np.random.default_rng([self._seed, epoch]).permutation(len(self._records))
        return order, np.cumsum(self._lengths[order]) - self._lengths[order]


def _spans(start: int, stop: int, period: int) -> list[tuple[int, int, int]]:
    """Each epoch that [start, stop) touches, and the part of it."""
    epochs = range(start // period, (stop - 1) // period + 1)
    return [(epoch, max(start - epoch * period, 0), min(stop - epoch * period, period)) for epoch in epochs]


def record_lengths(records: Samples, view: RecordView) -> np.ndarray:
    def measure(folder: Path) -> None:
        lengths = np.zeros(len(records), np.int64)
        for rows, histories in records.stream():
            lengths[rows] = view.whole(histories).lengths
        storage.write_array(folder / "lengths.npy", lengths)

    key = records.key, repr(view), digests.code_digest(Path(__file__).parent)
    return np.load(entries.cached(records.shards.cache, "lengths", key, measure) / "lengths.npy")
