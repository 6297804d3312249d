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


def last_of_each(keys: np.ndarray) -> np.ndarray:
    """Where each distinct key comes last, in rising order: keys [7, 3, 7] give 1 2."""
    _, from_end = np.unique(keys[::-1], return_index=True)
    return np.sort(len(keys) - 1 - from_end)


def run_starts(keys: np.ndarray) -> np.ndarray:
    """Where each run of equal keys starts."""
    return np.flatnonzero(np.diff(keys, prepend=keys[:1] - 1))


def sums_to_end(costs: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Each cost plus the later ones of its run: costs [1, 2, 5] and lengths [2, 1] give 3 2 5."""
    running = np.r_[0, np.cumsum(costs)]
    return np.repeat(running[np.cumsum(lengths)], lengths) - running[:-1]
