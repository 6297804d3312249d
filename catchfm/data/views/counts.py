"""Sparse counts of each code and code group in several windows before t, with age, sex and visit counts."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from catchfm.data.samples import Histories
from catchfm.data.vocabulary import Vocabulary

FACTS = ("age", "sex", "days since last visit")


class CountView:
    """The columns are age, sex, days since the last visit, then for each window: visits, codes, groups.

    A window of N days counts the events less than N days before t, and the whole history is always the last window.
    Unknown age and sex are -1 and 0. `columns` keeps only those columns.
    """

    def __init__(
        self, vocabulary: Vocabulary, windows_days: Sequence[int], groups: bool, columns: Sequence[int] | None = None
    ) -> None:
        self._windows = np.sort(windows_days)
        names = {code: number for number, code in enumerate(["visits", *vocabulary.codes])}
        pairs = [(number, number) for number in range(len(names))]
        for number, group in enumerate(vocabulary.groups if groups else [], start=1):
            if group:
                pairs.append((number, names.setdefault(f"{group}*", len(names))))
        roll_up = sparse.coo_array((np.ones(len(pairs), np.float32), tuple(np.transpose(pairs))))
        # An event is counted once, in its narrowest window, and this product adds it to the wider ones and its group.
        wider = np.triu(np.ones((len(self._windows) + 1,) * 2, np.float32))
        spread = sparse.block_diag([sparse.eye_array(3, dtype=np.float32), sparse.kron(wider, roll_up, "coo")], "csr")
        labels = [*(f" in {days} days" for days in self._windows), ""]
        every = [*FACTS, *(name + label for label in labels for name in names)]
        self._stride = len(vocabulary) + 1
        self._spread = spread if columns is None else spread[:, np.asarray(columns)]
        self.names = every if columns is None else [every[column] for column in columns]
        self.visit_columns = np.flatnonzero(np.isin(self.names, [f"visits{label}" for label in labels]))

    def __call__(self, histories: Histories) -> sparse.csr_matrix:
        count, sample, opens = len(histories), histories.sample, histories.opens_visit
        window = 3 + self._stride * np.searchsorted(self._windows, histories.days_before, "right")
        since_last = np.r_[-1, histories.days_before][np.cumsum(histories.lengths) * (histories.lengths > 0)]
        facts = np.c_[np.nan_to_num(histories.age, nan=-1), histories.sex, since_last]
        rows = np.r_[np.repeat(np.arange(count), 3), sample[opens], sample]
        columns = np.r_[np.tile(np.arange(3), count), window[opens], window + 1 + histories.codes]
        values = np.r_[facts.ravel(), np.ones(len(rows) - facts.size)].astype(np.float32)
        narrow = sparse.csr_matrix((values, (rows, columns)), shape=(count, self._spread.shape[0]))
        return sparse.csr_matrix(narrow @ self._spread)
