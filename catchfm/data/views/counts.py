"""Sparse counts of each code and code group in several windows before t, with age, sex and visit counts."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from catchfm.data.samples import Histories
from catchfm.data.vocabulary import Vocabulary

STATIC_COLUMNS = ("age", "sex", "days since last visit")


class CountView:
    """The columns are age, sex, days since the last visit, then for each window: visits, codes, groups.

    A window of N days counts the events less than N days before t, and the whole history is always the last window.
    Unknown age and sex are -1 and 0. `columns` keeps only those columns.
    """

    def __init__(
        self, vocabulary: Vocabulary, windows_days: Sequence[int], groups: bool, columns: Sequence[int] | None = None
    ) -> None:
        self._windows = np.sort(windows_days)
        # One window's columns: visits, each code, and then each group, with a star after its name.
        names = {name: number for number, name in enumerate(["visits", *vocabulary.codes])}
        self._window_width = len(vocabulary) + 1  # without the groups
        pairs = [(number, number) for number in range(len(names))]
        if groups:
            for number, group in enumerate(vocabulary.groups, start=1):
                if group:
                    pairs.append((number, names.setdefault(f"{group}*", len(names))))
        to_own_and_group = sparse.coo_array((np.ones(len(pairs), np.float32), tuple(np.transpose(pairs))))
        window_count = len(self._windows) + 1
        to_wider_windows = np.triu(np.ones((window_count, window_count), np.float32))
        # An event is counted once, in its narrowest window. This matrix adds it to the wider ones and to its group.
        unchanged = sparse.eye_array(len(STATIC_COLUMNS), dtype=np.float32)
        self._roll_up = sparse.block_diag([unchanged, sparse.kron(to_wider_windows, to_own_and_group, "coo")], "csr")

        suffixes = [*(f" in {days} days" for days in self._windows), ""]
        self.names = [*STATIC_COLUMNS, *(name + suffix for suffix in suffixes for name in names)]
        if columns is not None:
            self._roll_up = self._roll_up[:, np.asarray(columns)]
            self.names = [self.names[column] for column in columns]
        self.visit_columns = np.flatnonzero(np.isin(self.names, [f"visits{suffix}" for suffix in suffixes]))

    def __call__(self, histories: Histories) -> sparse.csr_matrix:
        """(samples, columns)."""
        count = len(histories)
        has_events = histories.lengths > 0
        since_last_visit = np.full(count, -1)
        since_last_visit[has_events] = histories.days_before[np.cumsum(histories.lengths)[has_events] - 1]
        static = np.c_[np.nan_to_num(histories.age, nan=-1), histories.sex, since_last_visit]

        # The entries are the static ones, then a 1 for each visit, then a 1 for each event.
        opens = histories.opens_visit
        narrowest = np.searchsorted(self._windows, histories.days_before, "right")
        window_start = len(STATIC_COLUMNS) + self._window_width * narrowest
        rows = np.r_[np.repeat(np.arange(count), len(STATIC_COLUMNS)), histories.sample[opens], histories.sample]
        columns = np.r_[
            np.tile(np.arange(len(STATIC_COLUMNS)), count), window_start[opens], window_start + 1 + histories.codes
        ]
        values = np.r_[static.ravel(), np.ones(len(rows) - static.size)].astype(np.float32)
        counted_once = sparse.csr_matrix((values, (rows, columns)), shape=(count, self._roll_up.shape[0]))
        return sparse.csr_matrix(counted_once @ self._roll_up)
