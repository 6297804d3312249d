"""The time-to-event data that forecasting learns from: days of a record, and its first diagnoses after them."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from catchfm.data.ragged import ragged_range
from catchfm.data.samples import Histories, Samples
from catchfm.data.streams import SampleStream, Stream
from catchfm.data.views.tokens import Tokens, age_ids
from catchfm.data.vocabulary import Vocabulary

OUTCOMES = 256
CANCERS = 64
_CANCER = re.compile(r"ICD9CM/(1[4-9]|20)|ICD10CM/C")
_YEAR_DAYS = 365
_HISTORY_DAYS = 1826
_MIN_HISTORY_DAYS = 91
_STRIDE_DAYS = 139  # moves the days round the year from one record to the next


class TimeToEventBatch(NamedTuple):
    """Days count back from a record's last visit."""

    tokens: Tokens  # whole records
    onsets: Any  # (records, outcomes): the day of the first code, or -1
    # These four are (forecasts,), with an entry for each day from which a forecast is made.
    record: Any
    days_before: Any
    age_id: Any
    visit_counts: Any
    visits: Any  # the visits in those days' histories, one history after another


def outcomes(vocabulary: Vocabulary) -> np.ndarray:
    """Each code's outcome, or -1. The outcomes are the commonest categories of cancer, then of other diagnoses."""
    diagnoses = np.flatnonzero(vocabulary.modalities == "diagnosis")
    names = [vocabulary.groups[code] or vocabulary.codes[code] for code in diagnoses]
    cancers = [name for name in dict.fromkeys(names) if _CANCER.match(name)]
    others = [name for name in dict.fromkeys(names) if not _CANCER.match(name)]
    numbers = dict(zip(cancers, range(CANCERS), strict=False))
    numbers |= zip(others, range(CANCERS, OUTCOMES), strict=False)
    found = np.full(len(vocabulary), -1)
    found[diagnoses] = [numbers.get(name, -1) for name in names]
    return found


class TimeToEventStream:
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
        self._blocks = blocks
        self._per_block = per_block
        self._view = view
        self._outcome_of = outcome_of
        self._records = SampleStream(records, lambda histories: histories, seed + 1)
        self.items_per_epoch = blocks.items_per_epoch

    def load(self, start: int, stop: int) -> tuple[tuple[Tokens, TimeToEventBatch], np.ndarray]:
        tokens, targets = self._blocks.load(start, stop)
        first = start * self._per_block
        last = stop * self._per_block
        offsets = np.arange(first, last) * _STRIDE_DAYS % _YEAR_DAYS + 1
        records, _ = self._records.load(first, last)
        return (tokens, time_to_event_batch(records, offsets, self._view, self._outcome_of)), targets

    def targets(self, start: int, stop: int) -> int:
        return self._blocks.targets(start, stop)


def time_to_event_batch(
    records: Histories, offsets: np.ndarray, view: Callable[[Histories], Tokens], outcome_of: np.ndarray
) -> TimeToEventBatch:
    """A record's forecasts are made `offsets` days before its end, and in each earlier year that has some history."""
    records = records.without_attributes
    outcome = outcome_of[records.codes]
    onsets = np.full((len(records), OUTCOMES), -1, np.int32)
    coded = outcome >= 0
    np.maximum.at(onsets, (records.sample[coded], outcome[coded]), records.days_before[coded])

    visit_record = records.sample[records.opens_visit]
    visit_days = records.days_before[records.opens_visit]
    record_days = np.zeros(len(records), visit_days.dtype)
    np.maximum.at(record_days, visit_record, visit_days)
    forecasts = np.maximum((record_days - _MIN_HISTORY_DAYS - offsets) // _YEAR_DAYS + 1, 0)
    record = np.repeat(np.arange(len(records)), forecasts)
    years_back = ragged_range(np.zeros_like(forecasts), forecasts)
    days_before = offsets[record] + _YEAR_DAYS * years_back

    # With its record's number in the high bits, time rises across all records, so one search finds every history.
    timeline = (visit_record << 32) - visit_days
    now = (record << 32) - days_before
    starts = np.searchsorted(timeline, now - _HISTORY_DAYS, "right")
    visit_counts = np.searchsorted(timeline, now, "right") - starts
    return TimeToEventBatch(
        tokens=view(records),
        onsets=onsets,
        record=record,
        days_before=days_before,
        age_id=age_ids(records.age[record] - days_before / 365.25),
        visit_counts=visit_counts,
        visits=ragged_range(starts, visit_counts),
    )
