"""Each sample's last value, mean, extremes and trend of each test in each unit, as normal scores."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from catchfm.data.histories import Histories
from catchfm.data.ragged import run_starts
from catchfm.data.values import KnownValues

STATISTICS = ("last", "mean", "lowest", "highest", "trend")


@dataclass(frozen=True)
class Measurements:
    """A row for each sample and scale that it has. A trend is the last value less the mean of the earlier days'."""

    sample: np.ndarray
    scale: np.ndarray  # a place in the vocabulary's scales
    statistics: np.ndarray  # (rows, STATISTICS). With values of only one day, the trend is NaN
    events: np.ndarray  # (rows, STATISTICS): the event behind an extreme, and the last for the others

    @classmethod
    def of(cls, histories: Histories, known: KnownValues) -> Self:
        events = np.flatnonzero(~np.isnan(histories.values))
        keys = (histories.sample[events] << 32) | known.scale_of(histories.results[events])
        order = np.argsort(keys, kind="stable")
        events = events[order]
        keys = keys[order]
        starts = run_starts(keys)
        sizes = np.diff(starts, append=len(keys))
        row = np.repeat(np.arange(len(starts)), sizes)
        values = histories.values[events].astype(np.float64)
        last = starts + sizes - 1

        days = histories.days_before[events]
        is_earlier = days > days[last][row]
        earlier = np.bincount(row, is_earlier, len(starts))
        trend = values[last] - np.bincount(row, values * is_earlier, len(starts)) / np.where(earlier, earlier, np.nan)

        def newest_with(extremes: np.ndarray) -> np.ndarray:
            return np.maximum.reduceat(np.arange(len(values)) * (values == extremes[row]), starts)

        lowest = np.minimum.reduceat(values, starts)
        highest = np.maximum.reduceat(values, starts)
        return cls(
            sample=keys[starts] >> 32,
            scale=keys[starts] & 0xFFFFFFFF,
            statistics=np.c_[values[last], np.add.reduceat(values, starts) / sizes, lowest, highest, trend],
            events=events[np.c_[last, last, newest_with(lowest), newest_with(highest), last]],
        )
