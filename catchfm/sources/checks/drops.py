"""Finds where a monthly count falls away from what the year before leads one to expect."""

from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

YEAR = 12
STANDARD_ERRORS = 4.0  # by which a drop must exceed chance

_ONSET_MONTHS = 6
_ONSET_ERRORS = 2.0  # for its first month alone
# A run-out starts gently, so the months that lead into a drop belong to it if they are this low.
_SHOULDER, _SHOULDER_ERRORS = 0.9, 3.0


@dataclass(frozen=True)
class Series:
    """Each array has a value for every month of a range."""

    visits: np.ndarray
    people: np.ndarray
    days: np.ndarray
    exposure: np.ndarray  # such as the people covered: where it shrinks, fewer visits are expected
    allowance: np.ndarray  # the share of the usual visits that is expected of a month known to be quiet

    def __len__(self) -> int:
        return len(self.visits)

    def __getitem__(self, months: slice) -> "Series":
        return Series(*(getattr(self, each.name)[months] for each in fields(self)))


@dataclass(frozen=True)
class Drop:
    first: int  # month of the series
    recovered: int | None  # the first month that is back to normal, if any is
    level: float  # the median share of the expected visits, over at most a year
    lasting_level: float  # the same, or 0 unless it still holds in the twelfth month


def find_drops(series: Series, threshold: float, least_history: int = 3) -> Iterator[Drop]:
    """The stretches that hold less than this share of the expected visits, beyond chance, in order."""
    if len(series) <= least_history:
        return
    rate = series.visits / series.days
    usual = _usual_rates(rate)
    could_be_significant = usual * series.days * _ONSET_MONTHS > STANDARD_ERRORS**2
    resume = least_history
    for first in np.flatnonzero((rate < threshold * usual) & could_be_significant).tolist():
        if first < resume:
            continue
        expected = _expected(series, usual, first)
        observed = series.visits[first:]
        # A month of which nothing is expected neither ends a drop nor starts one.
        share = np.divide(observed, expected, out=np.zeros(len(expected)), where=expected > 0)
        normal = np.flatnonzero(share * series.allowance[first:] >= threshold)
        length = int(normal[0]) if len(normal) else len(share)
        onset = min(length, _ONSET_MONTHS)
        spread = dispersion(series, first)
        if not (
            share[0] < threshold
            and shortfall(observed[:onset].sum(), expected[:onset].sum(), spread) > STANDARD_ERRORS
            and shortfall(observed[0], expected[0], spread) > _ONSET_ERRORS
        ):
            continue
        level = float(np.median(share[: min(length, YEAR)]))
        lasting_level = min(level, float(share[YEAR - 1])) if length >= YEAR else 0.0
        yield Drop(first, first + length if len(normal) else None, level, lasting_level)
        resume = first + min(length, YEAR)


def with_shoulder(series: Series, first: int) -> int:
    """The first month of a drop, counting the months that lead into it."""
    usual = _usual_rates(series.visits / series.days)
    for month in range(first - 1, max(first - _ONSET_MONTHS, YEAR), -1):
        observed = series.visits[month]
        expected = _expected(series, usual, month)[0]
        is_low = observed < _SHOULDER * expected
        if not (is_low and shortfall(observed, expected, dispersion(series, month)) > _SHOULDER_ERRORS):
            break
        first = month
    return first


def shortfall(observed: float, expected: float, spread: float) -> float:
    """In standard errors of a count whose variance is `spread` times its mean."""
    return (expected - observed) / np.sqrt(spread * expected) if expected > 0 else 0.0


def dispersion(series: Series, month: int) -> float:
    """Variance over mean in the year before a month: as the months vary, or as one person's visits come together."""
    year = series[max(month - YEAR, 0) : month]
    if not year.visits.any():
        return 1.0
    clustering = 2 * year.visits.sum() / year.people.sum() - 1
    if len(year) < 2:
        return clustering
    rate = series.visits / series.days
    step = np.median(np.abs(np.diff(rate[month - len(year) : month])))
    if month >= 2 * YEAR:
        without_season = rate[month - YEAR : month] - rate[month - 2 * YEAR : month - YEAR]
        step = min(step, np.median(np.abs(np.diff(without_season))) / np.sqrt(2))
    # The median step between two normal counts is 0.95 of the standard deviation of each.
    return max(clustering, (step * year.days.mean() / 0.95) ** 2 / year.visits.mean())


def _usual_rates(rate: np.ndarray) -> np.ndarray:
    """For each month, the median daily rate of the year before. Less than a year may be all winter, and gives less."""
    usual = np.zeros(len(rate))
    for month in range(1, min(YEAR, len(rate))):
        usual[month] = np.sort(rate[:month])[(month - 1) // 4]
    if len(rate) > YEAR:
        usual[YEAR:] = np.median(sliding_window_view(rate[:-1], YEAR), axis=1)
    return usual


def _expected(series: Series, usual: np.ndarray, first: int) -> np.ndarray:
    """The visits of each month from `first` on, from the months before it. Season, trend and exposure only lower them.

    With 100 visits a day, of which August has 60, in a plan that lost a fifth of its visits since the year before,
    this August is expected to have 48 a day, and May 80.
    """
    rate = series.visits / series.days
    ahead = np.arange(len(series) - first)
    expected = np.full(len(ahead), usual[first])
    exposure = np.median(series.exposure[max(first - YEAR, 0) : first])
    if exposure > 0:
        expected *= np.minimum(series.exposure[first:] / exposure, 1)
    if first >= YEAR:
        growth = usual[first] / usual[first - YEAR] if first >= 2 * YEAR and usual[first - YEAR] else 1.0
        same_month = rate[first - YEAR + ahead % YEAR]
        expected = np.minimum(expected, same_month * growth)
    return expected * series.days[first:] * series.allowance[first:]
