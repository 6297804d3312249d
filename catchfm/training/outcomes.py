"""What a hazard head learns from: whole records, the days on which they are read, and what followed each day."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from catchfm.data.ragged import ragged_range
from catchfm.data.samples import Histories, Samples
from catchfm.data.shards import ATTRIBUTE_MODALITY
from catchfm.data.vocabulary import UNKNOWN, Vocabulary
from catchfm.training.hazards import Futures

NEVER = 1 << 28  # as a day
MAX_READS = 16  # of each kind, in one record and one epoch
_DAYS_BETWEEN_READS = 182
_CODE_WEIGHT = 5  # of all the common codes together, against one task's


class Labels(NamedTuple):
    """The rows of tasks that are known only by their labels, in the order of their records and days."""

    record: np.ndarray
    day: np.ndarray
    task: np.ndarray
    value: np.ndarray
    weight: np.ndarray


@dataclass(frozen=True)
class FollowUp:
    """Some patients' follow-up, by the cohort's rules. Days count from 1970, and each array has a row for a record."""

    records: Samples  # whole, to the last day that may be read
    first_record: np.ndarray
    followed_to: np.ndarray
    breaks: np.ndarray  # (breaks, 2): a record, and the last day of a period of its cover before the final one
    death: np.ndarray
    mentioned: np.ndarray  # (records, tasks): the first mention, from which a person is not at risk
    diagnosed: np.ndarray  # (records, tasks)
    labels: Labels
    labelled_tasks: int


class Reads(NamedTuple):
    """The days on which some histories are read, in the order of the histories and then of time."""

    sample: np.ndarray
    days_before: np.ndarray


def code_outcomes(vocabulary: Vocabulary, count: int) -> np.ndarray:
    """Each code's outcome, or -1. The outcomes are the commonest categories of diagnosis, and then of other codes."""
    numbers: dict[str, int] = {}
    found = np.full(len(vocabulary), -1)
    is_diagnosis = vocabulary.modalities == "diagnosis"
    is_other = ~is_diagnosis & (vocabulary.modalities[vocabulary.plain_codes] != ATTRIBUTE_MODALITY)
    is_other[UNKNOWN] = False
    for code in np.r_[np.flatnonzero(is_diagnosis), np.flatnonzero(is_other)]:
        name = vocabulary.groups[code] or vocabulary.codes[code]
        if len(numbers) < count:
            numbers.setdefault(name, len(numbers))
        found[code] = numbers.get(name, -1)
    return found


class OutcomeStream:
    """An item is a record. Its outcomes are the tasks, death, and the next occurrence of each common code.

    A record is read on its labelled days, and at even steps from a day that is drawn anew in each epoch. Those steps
    owe nothing to what comes after them, and fall between visits as prediction times do.
    """

    def __init__(
        self, follow_up: FollowUp, view: Callable[[Histories, Reads], Any], outcome_of: np.ndarray, seed: int
    ) -> None:
        self._follow_up = follow_up
        self._view = view
        self._outcome_of = outcome_of
        self._seed = seed
        self._codes = int(outcome_of.max()) + 1
        self._draws = lru_cache(2)(self._epoch_draws)
        self._ends = np.minimum(follow_up.followed_to, follow_up.death)
        self._label_starts = np.searchsorted(follow_up.labels.record, np.arange(len(follow_up.records) + 1))
        self._breaks = np.r_[-1, _key(*follow_up.breaks.T), _key(np.array([len(self._ends)]), 0)]
        self.items_per_epoch: float = len(follow_up.records)
        self.outcomes = follow_up.diagnosed.shape[1] + 1 + self._codes

    def load(self, start: int, stop: int) -> tuple[Any, Futures]:
        rows, offsets = self.drawn(start, stop)
        histories = self._follow_up.records.cut(rows)
        last_days = self._follow_up.records.last_days[rows].astype(np.int64)

        stepped_sample, stepped_day = self._steps(rows, offsets)
        labelled_sample, label_rows, label_shares = self._labelled(rows, offsets)
        # With its sample's number in the high bits, a day rises across all samples.
        keys = np.r_[_key(stepped_sample, stepped_day), _key(labelled_sample, self._follow_up.labels.day[label_rows])]
        distinct, read_of = np.unique(keys, return_inverse=True)
        sample = distinct >> 32
        day = (distinct & 0xFFFFFFFF) - NEVER

        event_keys = _key(histories.sample, last_days[histories.sample] - histories.days_before)
        onsets = self._onsets(rows[sample], day, self._next_codes(histories.tokens, event_keys, distinct))
        ends = self._followed_to(rows[sample], day, distinct, event_keys)[:, None]
        days_at_risk = np.maximum(np.minimum(onsets, ends) - day[:, None], 0).astype(np.float32)

        is_step = np.zeros(len(distinct), np.float32)
        is_step[read_of[: len(stepped_day)]] = 1
        outcome_weights = np.full(self.outcomes, _CODE_WEIGHT / (self._codes + 1), np.float32)
        outcome_weights[: self._follow_up.diagnosed.shape[1]] = 1

        labels, label_weights = np.zeros((2, len(distinct), self._follow_up.labelled_tasks), np.float32)
        cells = read_of[len(stepped_day) :], self._follow_up.labels.task[label_rows]
        labels[cells] = self._follow_up.labels.value[label_rows]
        label_weights[cells] = self._follow_up.labels.weight[label_rows] / label_shares
        futures = Futures(days_at_risk, onsets <= ends, np.outer(is_step, outcome_weights), labels, label_weights)
        return self._view(histories, Reads(sample, last_days[sample] - day)), futures

    def targets(self, start: int, stop: int) -> int:
        return stop - start

    def drawn(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Those items' records, and for each the share of a step by which its reads are moved."""
        epochs, places = np.divmod(np.arange(start, stop), len(self._follow_up.records))
        drawn = [[each[places[epochs == epoch]] for each in self._draws(epoch)] for epoch in np.unique(epochs)]
        rows, offsets = map(np.concatenate, zip(*drawn, strict=True))
        return rows, offsets

    def _epoch_draws(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng([self._seed, epoch])
        count = len(self._follow_up.records)
        return rng.permutation(count), rng.random(count)

    def _steps(self, rows: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Samples and days. Every record has one at least, and a long one has longer steps."""
        first = np.minimum(self._follow_up.first_record[rows], self._follow_up.records.last_days[rows])
        span = np.maximum(self._ends[rows] - first, 0)
        step = np.maximum(span / MAX_READS, _DAYS_BETWEEN_READS)
        counts = np.maximum(np.ceil(span / step - offsets), 1).astype(np.int64)
        sample = np.repeat(np.arange(len(rows)), counts)
        steps_taken = ragged_range(np.zeros_like(counts), counts) + offsets[sample]
        return sample, first[sample] + np.minimum(steps_taken * step[sample], span[sample]).astype(np.int64)

    def _labelled(self, rows: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Samples, rows of the labels, and the share of its record's rows that each was drawn with."""
        starts = self._label_starts[rows]
        totals = self._label_starts[rows + 1] - starts
        counts = np.minimum(totals, MAX_READS * self._follow_up.labelled_tasks)
        sample = np.repeat(np.arange(len(rows)), counts)
        place = ragged_range((offsets * totals).astype(np.int64), counts) % totals[sample]
        return sample, starts[sample] + place, counts[sample] / totals[sample]

    def _followed_to(
        self, record: np.ndarray, day: np.ndarray, read_keys: np.ndarray, event_keys: np.ndarray
    ) -> np.ndarray:
        """The last day that each read is followed to. A break in cover ends that, until the person is seen again."""
        now = _key(record, day)
        following = np.searchsorted(self._breaks, now)
        days_to_break = self._breaks[following] - now  # vast, if that is another record's
        days_since_break = now - self._breaks[following - 1]
        visits_so_far, visits_by_break = (
            np.searchsorted(event_keys, keys, "right") for keys in (read_keys, read_keys - days_since_break)
        )
        is_away = (self._breaks[following - 1] >> 32 == record) & (visits_so_far == visits_by_break)
        return np.minimum(self._ends[record], day + np.where(is_away, 0, days_to_break))

    def _next_codes(self, codes: np.ndarray, event_keys: np.ndarray, read_keys: np.ndarray) -> np.ndarray:
        """(reads, common codes): the first day after each read on which its sample has that code."""
        outcome = self._outcome_of[codes]
        last_read = np.searchsorted(read_keys, event_keys) - 1
        counted = (outcome >= 0) & (last_read >= 0) & (read_keys[last_read] >> 32 == event_keys >> 32)
        never = _key(read_keys >> 32, NEVER)
        keys = np.repeat(never, self._codes)
        np.minimum.at(keys, last_read[counted] * self._codes + outcome[counted], event_keys[counted])
        # A later sample's keys are all greater, so nothing passes from one sample to another.
        following = np.minimum.accumulate(keys.reshape(len(read_keys), self._codes)[::-1])[::-1]
        return (following & 0xFFFFFFFF) - NEVER

    def _onsets(self, record: np.ndarray, day: np.ndarray, next_codes: np.ndarray) -> np.ndarray:
        """(reads, outcomes). Whoever is not at risk has the day of the read itself, and so no time at risk."""
        follow_up = self._follow_up
        tasks = np.where(follow_up.mentioned[record] > day[:, None], follow_up.diagnosed[record], day[:, None])
        return np.c_[tasks, follow_up.death[record], next_codes]


def _key(sample: np.ndarray, day: np.ndarray | int) -> np.ndarray:
    return (sample.astype(np.int64) << 32) + day + NEVER
