"""Each sample's visits as bags of codes, oldest first and with no padding.

    visit 1's codes | visit 2's codes | ... | sex, age

A closing bag at the prediction time holds sex and age, so no sample is empty. IDs are those of the `tokens` view. Age
is one token for every step of five years reached, so that close ages have close sums.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from catchfm.data.ragged import ragged_range
from catchfm.data.samples import Histories
from catchfm.data.views.tokens import AGE_EDGES_YEARS, FIRST_AGE, FIRST_CODE, FIRST_SEX, UNKNOWN_AGE


class Visits(NamedTuple):
    """numpy arrays from a view, and tensors once in a model."""

    ids: Any
    sizes: Any  # IDs in each bag
    days_before: Any  # of each bag
    lengths: Any  # bags in each sample, the closing one included


@dataclass(frozen=True)
class VisitView:
    most: int | None = None  # a longer history keeps its newest visits

    def __call__(self, histories: Histories) -> Visits:
        if self.most is not None and histories.visits.max() > self.most:
            later = np.cumsum(histories.visits)[histories.sample] - np.cumsum(histories.opens_visit)
            histories = histories.keep(later < self.most)
        known = ~np.isnan(histories.age)
        steps = np.searchsorted(AGE_EDGES_YEARS, histories.age, "right") * known
        closing = ragged_range(np.where(known, FIRST_AGE, UNKNOWN_AGE) - 1, steps + 2)
        closing[np.cumsum(steps + 2) - steps - 2] = FIRST_SEX + histories.sex

        starts, ends = np.flatnonzero(histories.opens_visit), np.cumsum(histories.visits)
        codes = histories.codes.astype(np.int64) + FIRST_CODE
        return Visits(
            ids=np.insert(codes, np.repeat(np.cumsum(histories.lengths), steps + 2), closing),
            sizes=np.insert(np.diff(starts, append=len(codes)), ends, steps + 2),
            days_before=np.insert(histories.days_before[starts].astype(np.int64), ends, 0),
            lengths=histories.visits + 1,
        )


@dataclass(frozen=True)
class PeriodView:
    """The same bags, one for each period before the prediction time, so that every sample has as many.

    Each of `edges_days` closes a period. Older visits share the first bag, and a period with no visit has an empty one.
    """

    edges_days: tuple[int, ...]

    def __call__(self, histories: Histories) -> Visits:
        visits, starts = VisitView()(histories), np.array([*sorted(self.edges_days, reverse=True), 0, 0])
        period = len(self.edges_days) - np.searchsorted(sorted(self.edges_days), visits.days_before, "right")
        period[np.cumsum(visits.lengths) - 1] = len(starts) - 1
        bag = np.repeat(np.arange(len(histories)) * len(starts), visits.lengths) + period
        sizes = np.bincount(bag, visits.sizes).astype(np.int64)
        return Visits(visits.ids, sizes, np.tile(starts, len(histories)), np.full(len(histories), len(starts)))
