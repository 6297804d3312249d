"""Each sample's distinct codes, which are what an explanation deletes or credits."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from catchfm.data.histories import Histories


@dataclass(frozen=True)
class PatientCodes:
    """The distinct (sample, code) pairs of some histories, in that order. A pair stands for all its events."""

    sample: np.ndarray  # (pairs,)
    code: np.ndarray  # (pairs,)
    of_event: np.ndarray  # (events,): each event's pair

    @classmethod
    def of(cls, histories: Histories) -> Self:
        keys, of_event = np.unique((histories.sample << 32) | histories.codes, return_inverse=True)
        return cls(keys >> 32, keys & 0xFFFFFFFF, of_event)

    def __len__(self) -> int:
        return len(self.code)

    def totals(self, events: np.ndarray) -> np.ndarray:
        return np.bincount(self.of_event, events, len(self))

    def latest(self, histories: Histories) -> np.ndarray:
        """Each pair's last event with a value that the model read, or else its last event."""
        count = len(self.of_event)
        latest = np.zeros(len(self), np.int64)
        np.maximum.at(latest, self.of_event, np.arange(count) + count * (histories.results > 0))
        return latest % max(count, 1)

    def share_among_events(self, values: np.ndarray) -> np.ndarray:
        """Each pair's value, in equal parts among its events."""
        return (values / np.bincount(self.of_event, minlength=len(self)))[self.of_event]

    def ranks(self, values: np.ndarray) -> np.ndarray:
        """Each pair's place within its sample, from 0 for the greatest value."""
        ranks = np.empty(len(self), np.int64)
        first_of_sample = np.searchsorted(self.sample, self.sample)
        ranks[np.lexsort((-values, self.sample))] = np.arange(len(self)) - first_of_sample
        return ranks
