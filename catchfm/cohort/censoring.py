"""Labels and weights at any horizon, for rows whose follow-up may end before it.

A row counts for itself and for the people like it who were lost: its weight is the inverse of the probability of being
followed until its label was known (Robins and Rotnitzky, 1992). That probability is a product-limit estimate for each
sex and band of age. Leaving and the end of the data both end follow-up, and death does not: it settles the label.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

COLUMNS = ["prediction_time", "age", "sex", "days_to_outcome", "days_to_death", "days_to_end"]
MAX_WEIGHT = 50.0

_NEVER = 10**6  # days
_BAND_YEARS = 5
_BANDS = 20  # the last but one holds everyone from 90, and the last those of unknown age
_SEXES = 3
_BANDS_POOLED = 4
_BORROWED_ROWS = 25  # how much a wider group's rate counts in a narrower one's
_LONGEST = 31 * 12 * 30  # in steps, of which a month has 31


class Labels(NamedTuple):
    boolean_value: np.ndarray  # a first code is seen within the horizon
    censored: np.ndarray  # follow-up ended before the horizon, with neither the outcome nor death
    weight: np.ndarray  # float32, and 0 where censored


@dataclass(frozen=True)
class Censoring:
    """`followed[sex, band, step]` is the probability that follow-up lasts up to that step after t."""

    followed: np.ndarray

    @classmethod
    def fit(cls, rows: pa.Table) -> Self:
        """From rows with `COLUMNS`, among them those who are diagnosed inside the gap."""
        return cls.fit_batches([rows])

    @classmethod
    def fit_batches(cls, batches: Iterable[pa.Table]) -> Self:
        counts = np.zeros((2, _SEXES, _BANDS, 1), np.int64)
        for more in map(_count_exits, batches):
            counts, more = sorted((counts, more), key=lambda each: -each.shape[-1])
            counts[..., : more.shape[-1]] += more
        exits, lost = counts
        # An outcome or a death on the last day of follow-up is seen, so such a row can no longer be lost on that day.
        at_risk = exits[..., ::-1].cumsum(-1)[..., ::-1] - exits + lost

        hazard = lost.sum((0, 1)) / np.maximum(at_risk.sum((0, 1)), 1)
        for group in (_pool_bands, np.asarray):
            hazard = (group(lost) + _BORROWED_ROWS * hazard) / (group(at_risk) + _BORROWED_ROWS)
        followed = np.ones(exits.shape, np.float32)
        followed[..., 1:] = np.cumprod(1 - hazard[..., :-1], -1)
        return cls(followed)

    def at(self, rows: pa.Table, months: int) -> Labels:
        """Whether each row is diagnosed within that many months of t. A row needs `COLUMNS`."""
        times = _times(rows)
        horizon = days_in(times, months)
        outcome = _days(rows, "days_to_outcome")
        known_on = np.minimum(np.minimum(outcome, _days(rows, "days_to_death")), horizon)
        censored = _days(rows, "days_to_end") < known_on
        steps = np.minimum(_steps(times, known_on), self.followed.shape[-1] - 1)
        weight = 1 / np.maximum(self.followed[(*_strata(rows), steps)], 1 / MAX_WEIGHT)
        return Labels(outcome <= horizon, censored, np.where(censored, 0, weight).astype(np.float32))


def _count_exits(rows: pa.Table) -> np.ndarray:
    """For each sex, band and step: the rows that end there, and those of them that are lost."""
    settled = np.minimum(_days(rows, "days_to_outcome"), _days(rows, "days_to_death"))
    end = _days(rows, "days_to_end")
    steps = np.minimum(_steps(_times(rows), np.minimum(settled, end)), _LONGEST)
    shape = (_SEXES, _BANDS, int(steps.max(initial=0)) + 1)
    cells = np.ravel_multi_index((*_strata(rows), steps), shape)
    return np.stack(
        [np.bincount(each, minlength=np.prod(shape)).reshape(shape) for each in (cells, cells[end < settled])]
    )


def days_in(times: np.ndarray, months: int) -> np.ndarray:
    """The days from each of these days to that many calendar months later, clipped to the month's end."""
    days, positions = _calendar(times)
    month = days.astype("M8[M]")
    later = month + np.timedelta64(months, "M")
    last_day = (later + np.timedelta64(1, "M")).astype("M8[D]") - np.timedelta64(1, "D")
    return (np.minimum(later + (days - month), last_day) - days).astype(np.int64)[positions]


def _steps(times: np.ndarray, days: np.ndarray) -> np.ndarray:
    """The days as steps of a calendar whose months all end on a 31st, so that years from any t are equally long."""
    return np.maximum(_step_of(times + days.astype("m8[D]")) - _step_of(times), 0)


def _step_of(times: np.ndarray) -> np.ndarray:
    days, positions = _calendar(times)
    month = days.astype("M8[M]")
    is_last = (days + np.timedelta64(1, "D")).astype("M8[M]") != month
    return (31 * month.astype(np.int64) + np.where(is_last, 30, (days - month).astype(np.int64)))[positions]


def _calendar(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every day that these span, and the position of each, so that the arithmetic is done once for a day."""
    numbers = times.astype("M8[D]", copy=False).view(np.int64)
    if not len(numbers):
        return numbers.view("M8[D]"), numbers
    first = numbers.min()
    return np.arange(first, numbers.max() + 1).view("M8[D]"), numbers - first


def _pool_bands(counts: np.ndarray) -> np.ndarray:
    """Each stratum's counts together with those of the ages around it, of either sex."""
    pooled = counts.sum(0).reshape(-1, _BANDS_POOLED, counts.shape[-1]).sum(1)
    return pooled.repeat(_BANDS_POOLED, 0)


def _strata(rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    sex = pc.index_in(rows["sex"].cast(pa.string()), pa.array(["F", "M"])).fill_null(_SEXES - 1).to_numpy()
    age = rows["age"].cast(pa.float64()).to_numpy()
    band = np.nan_to_num(np.clip(age / _BAND_YEARS, 0, _BANDS - 2), nan=_BANDS - 1)
    return sex, band.astype(np.int64)


def _times(rows: pa.Table) -> np.ndarray:
    return rows["prediction_time"].to_numpy().astype("M8[D]")


def _days(rows: pa.Table, column: str) -> np.ndarray:
    return rows[column].cast(pa.int32()).fill_null(_NEVER).to_numpy()
