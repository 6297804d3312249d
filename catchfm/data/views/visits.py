"""Each sample's visits as bags of codes, oldest first and with no padding.

    visit 1's codes | visit 2's codes | ... | sex, age, attributes

A closing bag at the prediction time holds sex, age and attributes, so no sample is empty. IDs are those of the `tokens`
view. Age is one token for every step of five years reached, so that close ages have close sums.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from catchfm.data.ragged import ragged_range
from catchfm.data.samples import Histories
from catchfm.data.views.tokens import AGE_EDGES_YEARS, FIRST_AGE, FIRST_CODE, FIRST_SEX, UNKNOWN_AGE
from catchfm.data.views.truncation import newest_visits


class Visits(NamedTuple):
    """numpy arrays from a view, and tensors once in a model."""

    ids: Any  # (IDs,), one bag after another
    sizes: Any  # (bags,), in IDs
    days_before: Any  # (bags,)
    lengths: Any  # (samples,), in bags, the closing one included


@dataclass(frozen=True)
class VisitView:
    max_visits: int | None = None  # a longer history keeps its newest visits, and its lasting facts

    def __call__(self, histories: Histories) -> Visits:
        closing_ids, closing_sizes = _closing_bags(histories)
        histories = histories.without_attributes
        if self.max_visits is not None and histories.visits.max() > self.max_visits:
            histories = newest_visits(histories, self.max_visits)
        codes = histories.tokens.astype(np.int64) + FIRST_CODE
        visit_starts = np.flatnonzero(histories.opens_visit)
        # Each sample's closing bag goes in after its last event, and after its last visit.
        event_ends = np.cumsum(histories.lengths)
        visit_ends = np.cumsum(histories.visits)
        return Visits(
            ids=np.insert(codes, np.repeat(event_ends, closing_sizes), closing_ids),
            sizes=np.insert(np.diff(visit_starts, append=len(codes)), visit_ends, closing_sizes),
            days_before=np.insert(histories.days_before[visit_starts].astype(np.int64), visit_ends, 0),
            lengths=histories.visits + 1,
        )


@dataclass(frozen=True)
class PeriodView:
    """The same bags, one for each period before the prediction time, so that every sample has as many.

    Each of `edges_days` closes a period. Older visits share the first bag, and a period with no visit has an empty one.
    """

    edges_days: tuple[int, ...]

    def __call__(self, histories: Histories) -> Visits:
        visits = VisitView()(histories)
        edges = sorted(self.edges_days)
        bag_days = np.array([*reversed(edges), 0, 0])  # each period's newest day, then the closing bag's
        bags = len(bag_days)
        period = len(edges) - np.searchsorted(edges, visits.days_before, "right")
        period[np.cumsum(visits.lengths) - 1] = bags - 1
        bag_of_visit = np.repeat(np.arange(len(histories)) * bags, visits.lengths) + period
        return Visits(
            ids=visits.ids,
            sizes=np.bincount(bag_of_visit, visits.sizes).astype(np.int64),
            days_before=np.tile(bag_days, len(histories)),
            lengths=np.full(len(histories), bags),
        )


def _closing_bags(histories: Histories) -> tuple[np.ndarray, np.ndarray]:
    """Their IDs and sizes. That of a girl of 12 holds: female, age 0, age 5, age 10."""
    known = ~np.isnan(histories.age)
    age_tokens = np.where(known, 1 + np.searchsorted(AGE_EDGES_YEARS, histories.age, "right"), 1)
    sizes = 1 + age_tokens
    # Each run starts one ID early, and sex takes that place.
    ids = ragged_range(np.where(known, FIRST_AGE, UNKNOWN_AGE) - 1, sizes)
    ids[np.cumsum(sizes) - sizes] = FIRST_SEX + histories.sex
    attributes = histories.current_attributes
    sample = histories.sample[attributes]
    ids = np.insert(ids, np.cumsum(sizes)[sample], FIRST_CODE + histories.tokens[attributes])
    return ids, sizes + np.bincount(sample, minlength=len(histories))
