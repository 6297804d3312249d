"""Histories as a language model's tokens: each of the `tokens` view's tokens becomes a phrase.

    Age 60. Female. smoking: current; Cough; Platelets: high; After 30 days: Hemoptysis; <EOS>

Ages and gaps are rounded down as in that view. Phrases are tokenised once, so no tokenizer is needed afterwards.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from catchfm.base.digests import array_digest
from catchfm.data.ragged import ragged_range
from catchfm.data.samples import Histories
from catchfm.data.views import tokens
from catchfm.data.views.descriptions import described
from catchfm.data.views.tokens import Tokens, TokenView
from catchfm.data.views.truncation import within_budget
from catchfm.data.vocabulary import Vocabulary


def phrases(vocabulary: Vocabulary) -> list[str]:
    """The words for each ID of the `tokens` view, where EOS has none. A code with no description is spelt out."""
    ages = [0, *tokens.AGE_EDGES_YEARS]
    gaps = [1, *tokens.GAP_EDGES_DAYS]
    runs = {
        tokens.FIRST_SEX: [" Sex unknown.", " Female.", " Male."],
        tokens.UNKNOWN_AGE: ["Age unknown."],
        tokens.FIRST_AGE: [f"Age {years}." for years in ages],
        tokens.FIRST_GAP: [f" After {days} days:" for days in gaps],
        tokens.FIRST_CODE: [f" {row['description'] or row['code']};" for row in described(vocabulary).to_pylist()],
    }
    words = [""] * (tokens.FIRST_CODE + len(vocabulary))
    for first, run in runs.items():
        words[first : first + len(run)] = run
    return words


@dataclass(frozen=True)
class TextView:
    ids: np.ndarray = field(repr=False)  # every phrase's tokens, one phrase after another
    sizes: np.ndarray = field(repr=False)  # tokens in each phrase
    context: int
    demographics_only: bool = False

    def __repr__(self) -> str:
        return f"TextView({array_digest(self.sizes)}, {self.demographics_only})"

    def __call__(self, histories: Histories) -> Tokens:
        """Each sample's age, sex, lasting facts and newest tokens, at most `context` in all."""
        if histories.facts.any():
            histories = self._whole_phrases(histories)
        # A phrase has at least one token, so no older phrase could fit.
        codes = self._codes(histories)
        text = self.to_text(codes)
        first = np.cumsum(codes.lengths) - codes.lengths
        age_and_sex_tokens = self.sizes[codes.ids[first]] + self.sizes[codes.ids[first + 1]]
        # For each token: how many open its sample and always stay, and how many after those must go.
        prefix = np.repeat(np.minimum(age_and_sex_tokens, self.context // 2), text.lengths)
        excess = np.repeat(text.lengths - self.context, text.lengths)
        kept = (text.positions < prefix) | (text.positions >= prefix + excess)
        return _sequences(text.ids[kept], text.days_before[kept], np.minimum(text.lengths, self.context))

    def whole(self, histories: Histories) -> Tokens:
        """Each sample's tokens, however many."""
        return self.to_text(self._codes.whole(histories))

    def to_text(self, codes: Tokens) -> Tokens:
        """Each of the `tokens` view's tokens, replaced by those of its phrase."""
        sizes = self.sizes[codes.ids]
        lengths = np.add.reduceat(sizes, np.cumsum(codes.lengths) - codes.lengths)
        ids = self.ids[ragged_range(self._starts[codes.ids], sizes)]
        return _sequences(ids, np.repeat(codes.days_before, sizes), lengths)

    def sizes_of(self, ids: np.ndarray) -> np.ndarray:
        """The tokens in the phrase of each of those IDs of the `tokens` view."""
        return self.sizes[ids]

    def _whole_phrases(self, histories: Histories) -> Histories:
        """The events whose phrases fit the context. A sample that has no lasting fact is left for a plain cut."""
        fixed = self.sizes[tokens.age_ids(histories.age)] + self.sizes[tokens.FIRST_SEX + histories.sex]
        budgets = self.context - fixed - self.sizes[tokens.EOS]
        has_facts = np.bincount(histories.sample, histories.facts, len(histories)) > 0
        costs = self.sizes_of(tokens.FIRST_CODE + histories.tokens)
        longest_gap = int(self.sizes[tokens.FIRST_GAP : tokens.FIRST_CODE].max())
        return within_budget(histories, np.where(has_facts, budgets, np.inf), costs, longest_gap)

    @cached_property
    def _codes(self) -> TokenView:
        return TokenView(self.context + 2, demographics_only=self.demographics_only)

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes


def _sequences(ids: np.ndarray, days_before: np.ndarray, lengths: np.ndarray) -> Tokens:
    return Tokens(ids, ragged_range(np.zeros_like(lengths), lengths), days_before, lengths)
