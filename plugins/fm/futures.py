"""What forecasting learns from: a day in each year of a record, and when each diagnosis is first coded in it."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from catchfm.data.ragged import ragged_range
from catchfm.data.samples import Histories, Samples
from catchfm.data.streams import SampleStream, Stream
from catchfm.data.views.tokens import Tokens, age_ids
from catchfm.data.vocabulary import Vocabulary

OUTCOMES, CANCERS = 256, 64
_CANCER = re.compile(r"ICD9CM/(1[4-9]|20)|ICD10CM/C")
_YEAR_DAYS, _HISTORY_DAYS, _LEAST_HISTORY_DAYS = 365, 1826, 91
_STRIDE_DAYS = 139  # moves the days round the year from one record to the next


class Futures(NamedTuple):
    """Days count back from a record's last visit."""

    tokens: Tokens  # whole records
    onsets: Any  # records x outcomes: the day of the first code, or -1
    # For each day from which a forecast is made:
    record: Any
    days_before: Any
    age_id: Any
    visit_counts: Any
    visits: Any  # the visits in those days' histories, one history after another


def outcomes(vocabulary: Vocabulary) -> np.ndarray:
    """Each code's outcome, or -1. The outcomes are the commonest categories of cancer, then of other diagnoses."""
    diagnoses = np.flatnonzero(vocabulary.modalities == "diagnosis")
    names = [vocabulary.groups[code] or vocabulary.codes[code] for code in diagnoses]
    cancers, others = (
        [name for name in dict.fromkeys(names) if bool(_CANCER.match(name)) == is_cancer] for is_cancer in (True, False)
    )
    numbers = dict(zip(cancers, range(CANCERS), strict=False))
    numbers |= zip(others, range(CANCERS, OUTCOMES), strict=False)
    found = np.full(len(vocabulary), -1)
    found[diagnoses] = [numbers.get(name, -1) for name in names]
    return found


class FutureStream:
    """Blocks of tokens, each with so many whole records from an order of their own."""

    def __init__(
        self,
        blocks: Stream,
        records: Samples,
        per_block: int,
        view: Callable[[Histories], Tokens],
        outcome_of: np.ndarray,
        seed: int,
    ) -> None:
        self._blocks, self._per_block, self._view, self._outcome_of = blocks, per_block, view, outcome_of
        self._records = SampleStream(records, lambda histories: histories, seed + 1)
        self.items_per_epoch = blocks.items_per_epoch

    def load(self, start: int, stop: int) -> tuple[tuple[Tokens, Futures], np.ndarray]:
        tokens, targets = self._blocks.load(start, stop)
        first, last = start * self._per_block, stop * self._per_block
        offsets = np.arange(first, last) * _STRIDE_DAYS % _YEAR_DAYS + 1
        return (tokens, futures(self._records.load(first, last)[0], offsets, self._view, self._outcome_of)), targets

    def targets(self, start: int, stop: int) -> int:
        return self._blocks.targets(start, stop)


def futures(
    records: Histories, offsets: np.ndarray, view: Callable[[Histories], Tokens], outcome_of: np.ndarray
) -> Futures:
    """A record's forecasts are made `offsets` days before its end, and in each earlier year that has some history."""
    outcome, onsets = outcome_of[records.codes], np.full((len(records), OUTCOMES), -1, np.int32)
    coded = outcome >= 0
    np.maximum.at(onsets, (records.sample[coded], outcome[coded]), records.days_before[coded])

    owner, days = records.sample[records.opens_visit], records.days_before[records.opens_visit]
    spans = np.zeros(len(records), days.dtype)
    np.maximum.at(spans, owner, days)
    years = np.maximum((spans - _LEAST_HISTORY_DAYS - offsets) // _YEAR_DAYS + 1, 0)
    record = np.repeat(np.arange(len(records)), years)
    days_before = offsets[record] + _YEAR_DAYS * ragged_range(0 * years, years)

    timeline, now = (owner << 32) - days, (record << 32) - days_before
    starts, ends = (np.searchsorted(timeline, day, "right") for day in (now - _HISTORY_DAYS, now))
    age = age_ids(records.age[record] - days_before / 365.25)
    return Futures(view(records), onsets, record, days_before, age, ends - starts, ragged_range(starts, ends - starts))
