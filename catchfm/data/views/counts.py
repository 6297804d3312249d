"""Sparse counts of each code and code group in several windows before t, with age, sex, visit counts and values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from catchfm.data.histories import Histories
from catchfm.data.results import scale_name
from catchfm.data.shards import ATTRIBUTE_MODALITY
from catchfm.data.views.measurements import STATISTICS, Measurements
from catchfm.data.vocabulary import Vocabulary

STATIC_COLUMNS = ("age", "sex", "days since last visit")
# Added to a normal score. All are then far above 0, which in a sparse matrix must mean that there is none.
VALUE_OFFSET = 10


class _Entries(NamedTuple):
    """What some events add to the columns, before the roll-up."""

    events: np.ndarray
    columns: np.ndarray
    amounts: np.ndarray


class CountView:
    """The columns are age, sex, days since the last visit, then for each window: visits, codes, groups. Values follow.

    A window of N days counts the events less than N days before t, and the whole history is always the last window.
    A categorical result is counted as a code of its own. An attribute has only its current value, in the last window.
    Unknown age and sex are -1 and 0. `columns` keeps only those columns.
    """

    def __init__(
        self, vocabulary: Vocabulary, windows_days: Sequence[int], groups: bool, columns: Sequence[int] | None = None
    ) -> None:
        self._vocabulary = vocabulary
        self._windows = np.sort(windows_days)
        # One window's columns: visits, each code, and then each group, with a star after its name.
        names = ["visits", *vocabulary.codes]
        self._window_width = len(names)  # without the groups
        pairs = [(number, number) for number in range(len(names))]
        if groups:
            places: dict[str, int] = {}
            for number, group in enumerate(vocabulary.groups, start=1):
                if group:
                    pairs.append((number, places.setdefault(f"{group}*", len(names) + len(places))))
            names += places
        to_own_and_group = sparse.coo_array((np.ones(len(pairs), np.float32), tuple(np.transpose(pairs))))
        window_count = len(self._windows) + 1
        self._first_value = len(STATIC_COLUMNS) + window_count * self._window_width
        to_wider_windows = np.triu(np.ones((window_count, window_count), np.float32))
        value_names = [
            f"{statistic} {scale_name(vocabulary.codes[scale.code], scale.unit)}"
            for scale in vocabulary.values.scales
            for statistic in STATISTICS
        ]
        # An event is counted once, in its narrowest window. This matrix adds it to the wider ones and to its group.
        blocks = [
            sparse.eye_array(len(STATIC_COLUMNS), dtype=np.float32),
            sparse.kron(to_wider_windows, to_own_and_group, "coo"),
            sparse.eye_array(len(value_names), dtype=np.float32),
        ]
        self._roll_up = sparse.block_diag(blocks, "csr")

        suffixes = [*(f" in {days} days" for days in self._windows), ""]
        self.names = [*STATIC_COLUMNS, *(name + suffix for suffix in suffixes for name in names), *value_names]
        is_value = np.arange(len(self.names)) >= len(self.names) - len(value_names)
        if columns is not None:
            self._roll_up = self._roll_up[:, np.asarray(columns)]
            self.names = [self.names[column] for column in columns]
            is_value = is_value[np.asarray(columns)]
        visit_names = {f"visits{suffix}" for suffix in suffixes}
        self.visit_columns = np.flatnonzero([name in visit_names for name in self.names])
        self.value_columns = np.flatnonzero(is_value)

    def __call__(self, histories: Histories) -> sparse.csr_matrix:
        """(samples, columns)."""
        count = len(histories)
        static = np.nan_to_num(np.c_[histories.age, histories.sex, histories.days_since_visit], nan=-1)
        visits = np.flatnonzero(histories.opens_visit)
        window_starts = self._window_starts(histories)
        entries = [_ones(visits, window_starts[visits]), *self._entries(histories, window_starts)]
        rows = [np.repeat(np.arange(count), len(STATIC_COLUMNS)), *(histories.sample[each.events] for each in entries)]
        columns = [np.tile(np.arange(len(STATIC_COLUMNS)), count), *(each.columns for each in entries)]
        amounts = np.concatenate([static.ravel(), *(each.amounts for each in entries)], dtype=np.float32)
        cells = np.concatenate(rows), np.concatenate(columns)
        counted_once = sparse.csr_matrix((amounts, cells), shape=(count, self._roll_up.shape[0]))
        return sparse.csr_matrix(counted_once @ self._roll_up)

    def sources(self, histories: Histories) -> sparse.csr_array:
        """(events, columns): 1 where an event decides a column. An attribute also decides the values that it lacks."""
        window_starts = self._window_starts(histories)
        entries = self._entries(histories, window_starts)
        attributes = histories.current_attributes
        for category in self._vocabulary.values.categories:
            if self._vocabulary.modalities[category.code] == ATTRIBUTE_MODALITY:
                holders = attributes[histories.codes[attributes] == category.code]
                entries.append(_ones(holders, window_starts[holders] + 1 + category.result))
        events, columns, _ = map(np.concatenate, zip(*entries, strict=True))
        shape = len(histories.codes), self._roll_up.shape[0]
        return (sparse.csr_array((np.ones(len(events)), (events, columns)), shape) @ self._roll_up).sign()

    def _window_starts(self, histories: Histories) -> np.ndarray:
        """The first column of each event's narrowest window."""
        narrowest = np.searchsorted(self._windows, histories.days_before, "right")
        if histories.has_attributes:
            narrowest[histories.is_attribute] = len(self._windows)
        return len(STATIC_COLUMNS) + self._window_width * narrowest

    def _entries(self, histories: Histories, window_starts: np.ndarray) -> list[_Entries]:
        is_counted = ~histories.is_attribute
        is_counted[histories.current_attributes] = True
        counted = np.flatnonzero(is_counted)
        entries = [_ones(counted, (window_starts + 1 + histories.codes)[counted])]
        known = self._vocabulary.values
        if known.categories:
            results = np.flatnonzero(is_counted & (histories.results > 0) & np.isnan(histories.values))
            entries.append(_ones(results, window_starts[results] + 1 + histories.results[results]))
        if known.scales:
            measured = Measurements.of(histories, known)
            is_given = ~np.isnan(measured.statistics)
            is_given[histories.is_attribute[measured.events[:, 0]], 1:] = False
            row, statistic = np.nonzero(is_given)
            columns = self._first_value + len(STATISTICS) * measured.scale[row] + statistic
            entries.append(_Entries(measured.events[is_given], columns, VALUE_OFFSET + measured.statistics[is_given]))
        return entries


def _ones(events: np.ndarray, columns: np.ndarray) -> _Entries:
    return _Entries(events, columns, np.ones(len(events), np.float32))
