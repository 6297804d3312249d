"""CATCH-FM's token sequences, packed one after another with no padding.

age sex | visit 1's codes | gap, visit 2's codes | ... | EOS
 0   0  |       1         |         2            | ... | n + 1     visit-level positions
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from catchfm.data.ragged import ragged_range
from catchfm.data.samples import Histories

AGE_EDGES_YEARS = np.arange(5, 105, 5)
# The paper's five-day steps up to 100 days, then wider ones, so that four months differ from four years.
GAP_EDGES_DAYS = np.r_[np.arange(5, 105, 5), 130, 180, 270, 365, 545, 730, 1095, 1825]

EOS = 0
FIRST_SEX = 1
UNKNOWN_AGE = 4
FIRST_AGE = 5
FIRST_GAP = FIRST_AGE + len(AGE_EDGES_YEARS) + 1
FIRST_CODE = FIRST_GAP + len(GAP_EDGES_DAYS) + 1


def age_ids(years: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(years), UNKNOWN_AGE, FIRST_AGE + np.searchsorted(AGE_EDGES_YEARS, years, "right"))


class Tokens(NamedTuple):
    """numpy arrays from a view, and tensors once in a model. All are integers, which no precision setting rounds."""

    ids: Any
    positions: Any
    days_before: Any
    lengths: Any  # tokens in each sequence

    def pieces(self, starts: np.ndarray, lengths: np.ndarray) -> "Tokens":
        """Those stretches, each as a sequence whose positions start at 0."""
        picked = ragged_range(starts, lengths)
        positions = self.positions[picked] - np.repeat(self.positions[starts], lengths)
        return Tokens(self.ids[picked], positions, self.days_before[picked], lengths)


@dataclass(frozen=True)
class TokenView:
    context: int
    visit_positions: bool = True
    gap_tokens: bool = True
    demographics_only: bool = False

    def __call__(self, histories: Histories) -> Tokens:
        """Each sample's age, sex and newest tokens, at most `context` in all."""
        if 2 * histories.lengths.max() + 3 > self.context:
            cost = np.cumsum(1 + histories.opens_visit * self.gap_tokens)
            last = np.cumsum(histories.lengths)[histories.sample] - 1
            histories = histories.keep(cost[last] - cost + 4 <= self.context)
        return self.whole(histories)

    def whole(self, histories: Histories) -> Tokens:
        """Each sample's tokens, however many."""
        if self.demographics_only:
            histories = histories.emptied()
        sample, days = histories.sample, histories.days_before
        visit_starts = np.flatnonzero(histories.opens_visit)
        later = visit_starts[1:][np.diff(sample[visit_starts]) == 0] if self.gap_tokens else visit_starts[:0]
        lengths = histories.lengths + np.bincount(sample[later], minlength=len(histories)) + 3
        ends = np.cumsum(lengths)
        starts = ends - lengths

        step = np.ones(len(sample), np.int64)
        step[later] = 2
        slots = np.cumsum(step) + 3 * sample + 1
        ids, days_before, opens = np.zeros((3, ends[-1]), np.int64)
        ids[slots], days_before[slots] = histories.codes + FIRST_CODE, days
        gaps = slots[later] - 1
        ids[gaps] = FIRST_GAP + np.searchsorted(GAP_EDGES_DAYS, days[later - 1] - days[later], "right")
        days_before[gaps] = days[later]
        ids[starts], ids[starts + 1] = age_ids(histories.age), FIRST_SEX + histories.sex

        opens[slots[visit_starts] - step[visit_starts] + 1] = opens[ends - 1] = 1
        positions = np.cumsum(opens) if self.visit_positions else np.arange(len(ids))
        return Tokens(ids, positions - np.repeat(positions[starts], lengths), days_before, lengths)
