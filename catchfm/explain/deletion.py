"""What happens to a score when codes are deleted from a history. This needs nothing of a model but its scores."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from catchfm.data.ragged import batches_of
from catchfm.data.samples import Histories

Score = Callable[[Histories], np.ndarray]


@dataclass(frozen=True)
class Holdings:
    """The distinct codes of each history, by sample and then code. A holding is all of a sample's events of a code."""

    sample: np.ndarray
    code: np.ndarray
    of_event: np.ndarray

    @classmethod
    def of(cls, histories: Histories) -> Self:
        keys, of_event = np.unique(histories.sample << 32 | histories.codes, return_inverse=True)
        return cls(keys >> 32, keys & 0xFFFFFFFF, of_event)

    def __len__(self) -> int:
        return len(self.code)

    def totals(self, events: np.ndarray) -> np.ndarray:
        return np.bincount(self.of_event, events, len(self))

    def shared_out(self, values: np.ndarray) -> np.ndarray:
        """Each holding's value, in equal parts among its events."""
        return (values / np.bincount(self.of_event, minlength=len(self)))[self.of_event]

    def ranks(self, values: np.ndarray) -> np.ndarray:
        """Each holding's place within its sample, from 0 for the greatest value."""
        ranks = np.empty(len(self), np.int64)
        ranks[np.lexsort((-values, self.sample))] = np.arange(len(self)) - np.searchsorted(self.sample, self.sample)
        return ranks


def score_variants(
    score: Score, histories: Histories, rows: np.ndarray, keep: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    """The score of a variant of each of `rows`. `keep(variants, events)` says which events each variant has."""
    scores = np.empty(len(rows))
    for batch in filter(len, batches_of(histories.lengths[rows], 1 << 17)):
        copies, events = histories.take(rows[batch]), histories.events_of(rows[batch])
        scores[batch] = score(copies.keep(keep(batch[copies.sample], events)))
    return scores


def fall_without_each_code(score: Score, histories: Histories, holdings: Holdings) -> np.ndarray:
    """How far the score falls when that holding alone is deleted."""
    without = score_variants(score, histories, holdings.sample, lambda gone, event: holdings.of_event[event] != gone)
    return score(histories)[holdings.sample] - without


def shapley_values(score: Score, histories: Histories, holdings: Holdings, orders: int) -> np.ndarray:
    """Each holding's mean effect when codes join an empty history in random orders, each also taken in reverse."""

    def effects(priority: np.ndarray) -> np.ndarray:
        ranks = holdings.ranks(priority)
        after = score_variants(
            score, histories, holdings.sample, lambda newest, event: ranks[holdings.of_event[event]] <= ranks[newest]
        )
        place = np.searchsorted(holdings.sample, holdings.sample) + ranks
        return after - np.where(ranks == 0, start, after[np.argsort(place)][place - 1])

    start = score(histories.emptied())[holdings.sample]
    # An order is drawn over the vocabulary, so that a sample's values do not depend on its batch.
    draws = (np.random.default_rng(seed).random(holdings.code.max(initial=0) + 1) for seed in range(orders))
    return np.mean([effects(sign * draw[holdings.code]) for draw in draws for sign in (1, -1)], axis=0)
