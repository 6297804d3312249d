"""How a batch is divided into forward passes: by a number of items, or by a number of tokens."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import ceil

import numpy as np

from catchfm.data.samples import Histories


@dataclass(frozen=True)
class MicroBatchLimit:
    size: int  # items, or tokens if they are counted
    count_tokens: Callable[[Histories], np.ndarray] | None = None

    def split(self, histories: Histories) -> Iterator[tuple[np.ndarray, Histories]]:
        """The rows and histories of each micro-batch, in order."""
        costs = self.count_tokens(histories) if self.count_tokens else np.ones(len(histories), np.int64)
        for start, stop in pairwise(self.edges(costs)):
            if start < stop:
                rows = np.arange(start, stop)
                yield rows, histories if len(rows) == len(histories) else histories.take(rows)

    def edges(self, costs: np.ndarray, ranks: int = 1) -> list[int]:
        """Where the micro-batches start and end: as few as the limit allows, and the same number for each rank.

        Costs of [5, 1, 1, 1, 4] under a limit of 7 give [0, 2, 5]: two passes of 6, where filling each in turn would
        give 7 and 5. An item over the limit goes alone, and a micro-batch may be empty.
        """
        running = np.concatenate([[0], np.cumsum(costs)])
        if ranks == 1 and running[-1] <= self.size:
            return [0, len(costs)]
        greedy = [0]
        while greedy[-1] < len(costs):
            last_that_fits = int(np.searchsorted(running, running[greedy[-1]] + self.size, "right")) - 1
            greedy.append(max(last_that_fits, greedy[-1] + 1))
        needed = len(greedy) - 1
        count = ranks * max(ceil(needed / ranks), 1)
        even = np.searchsorted(running, np.arange(count + 1) * running[-1] // count, "right") - 1
        if np.diff(running[even]).max() <= self.size:
            return even.tolist()
        empty_ones = [len(costs)] * (count - needed)
        return greedy + empty_ones
