"""CATCH-FM's token sequences, packed one after another with no padding.

age sex attributes | visit 1's codes | gap, visit 2's codes | ... | EOS
 0   0      0      |       1         |         2            | ... | n + 1     visit-level positions

A code and its value are one token.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from catchfm.data.ragged import ragged_range
from catchfm.data.samples import Histories
from catchfm.data.views.truncation import within_budget

AGE_EDGES_YEARS = np.arange(5, 105, 5)
# The paper says only that gaps have "predefined categories". These are steps of five days up to 100, then wider ones,
# so that four months differ from four years.
GAP_EDGES_DAYS = np.r_[np.arange(5, 105, 5), 130, 180, 270, 365, 545, 730, 1095, 1825]

EOS = 0
FIRST_SEX = 1
UNKNOWN_AGE = 4
FIRST_AGE = 5
FIRST_GAP = FIRST_AGE + len(AGE_EDGES_YEARS) + 1
FIRST_CODE = FIRST_GAP + len(GAP_EDGES_DAYS) + 1

_FIXED_TOKENS = 3  # age, sex and EOS


def age_ids(years: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(years), UNKNOWN_AGE, FIRST_AGE + np.searchsorted(AGE_EDGES_YEARS, years, "right"))


class Tokens(NamedTuple):
    """numpy arrays from a view, and tensors once in a model. All are integers, which no precision setting rounds."""

    ids: Any  # (tokens,)
    positions: Any  # (tokens,), from 0 in each sequence
    days_before: Any  # (tokens,), and 0 for age, sex, attributes and EOS
    lengths: Any  # (sequences,), in tokens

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
        """Each sample's age, sex, lasting facts and newest tokens, at most `context` in all."""
        longest_possible = 2 * histories.lengths.max() + _FIXED_TOKENS  # if every event has a gap before it
        if longest_possible > self.context:
            budgets = np.full(len(histories), self.context - _FIXED_TOKENS)
            costs = np.ones(len(histories.codes), np.int64)
            histories = within_budget(histories, budgets, costs, gap_cost=int(self.gap_tokens))
        return self.whole(histories)

    def whole(self, histories: Histories) -> Tokens:
        """Each sample's tokens, however many.

        One sample has codes A and B 40 days ago, and C 10 days ago. The next has D today.

            event            A B C D
            width            1 1 2 1      with its gap token, if it has one
            slot             2 3 5 9

            slot             0   1   2  3  4     5  6     7   8   9  10
            id               age sex A  B  gap30 C  EOS   age sex D  EOS
            days_before      0   0   40 40 10    10 0     0   0   0  0
            opens_position   0   0   1  0  1     0  1     0   0   1  1
            position         0   0   1  1  2     2  3     0   0   1  2
        """
        if self.demographics_only:
            histories = histories.emptied()
        attributes = histories.current_attributes
        attribute_ids = FIRST_CODE + histories.tokens[attributes]
        attribute_counts = np.bincount(histories.sample[attributes], minlength=len(histories))
        fixed = _FIXED_TOKENS + attribute_counts
        histories = histories.without_attributes
        sample = histories.sample
        days = histories.days_before
        visit_starts = np.flatnonzero(histories.opens_visit)
        after_gap = visit_starts[:0]  # the events that a gap token comes before
        if self.gap_tokens:
            follows_own_visit = np.diff(sample[visit_starts]) == 0
            after_gap = visit_starts[1:][follows_own_visit]
        lengths = histories.lengths + np.bincount(sample[after_gap], minlength=len(histories)) + fixed
        ends = np.cumsum(lengths)
        starts = ends - lengths

        widths = np.ones(len(sample), np.int64)
        widths[after_gap] = 2
        # Before an event's slot lie the earlier samples' fixed tokens, and its own sample's but for EOS.
        slots = np.cumsum(widths) + (np.cumsum(fixed) - 2)[sample]
        gap_slots = slots[after_gap] - 1
        gap_days = days[after_gap - 1] - days[after_gap]

        ids = np.full(ends[-1], EOS, np.int64)
        ids[starts] = age_ids(histories.age)
        ids[starts + 1] = FIRST_SEX + histories.sex
        ids[ragged_range(starts + 2, attribute_counts)] = attribute_ids
        ids[slots] = FIRST_CODE + histories.tokens
        ids[gap_slots] = FIRST_GAP + np.searchsorted(GAP_EDGES_DAYS, gap_days, "right")

        days_before = np.zeros_like(ids)
        days_before[slots] = days
        days_before[gap_slots] = days[after_gap]

        if self.visit_positions:
            opens_position = np.zeros_like(ids)
            opens_position[slots[visit_starts] - widths[visit_starts] + 1] = 1
            opens_position[ends - 1] = 1
            positions = np.cumsum(opens_position)
        else:
            positions = np.arange(len(ids))
        return Tokens(ids, positions - np.repeat(positions[starts], lengths), days_before, lengths)
