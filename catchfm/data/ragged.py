"""Arrays that hold runs of different lengths, one after another."""

from collections.abc import Iterator

import numpy as np


def ragged_range(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """arange(start, start + length) for each pair, one after another."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


def batches_of(events: np.ndarray, budget: int = 1 << 19) -> Iterator[np.ndarray]:
    """Runs of positions that hold about `budget` events each, so that memory follows neither count nor length."""
    ends = np.flatnonzero(np.diff(np.cumsum(events.astype(np.int64) + 32) // budget)) + 1
    for start, end in zip(np.r_[0, ends], np.r_[ends, len(events)], strict=True):
        yield np.arange(start, end)
