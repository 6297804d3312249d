"""Arrays that hold runs of different lengths, one after another."""

from collections.abc import Iterator

import numpy as np


def ragged_range(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """arange(start, start + length) for each pair, end to end: starts [10, 3] and lengths [2, 3] give 10 11 3 4 5."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


def batches_of(events: np.ndarray, budget: int = 1 << 19) -> Iterator[np.ndarray]:
    """Runs of positions that hold about `budget` events each, so that memory follows neither count nor length."""
    costs = events.astype(np.int64) + 32  # an empty history takes some memory too
    batch_number = np.cumsum(costs) // budget
    ends = np.flatnonzero(np.diff(batch_number)) + 1
    for start, end in zip(np.r_[0, ends], np.r_[ends, len(events)], strict=True):
        yield np.arange(start, end)
