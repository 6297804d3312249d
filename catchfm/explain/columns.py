"""From contributions by column, for a view that counts events, to contributions by event."""

from math import ceil
from typing import Any

import numpy as np
from scipy import sparse

from catchfm.data.samples import Histories
from catchfm.data.streams import View
from catchfm.data.views.counts import CountView

_EVENTS_AT_ONCE = 4096


def by_event(view: View, histories: Histories, contributions: Any) -> np.ndarray:
    """Share each column's contribution among the events that it counts.

    Columns that count no event of the sample, such as age or a code that is absent, are left over.
    """
    count = len(histories.codes)
    if not count:
        return np.zeros(0)
    if isinstance(view, CountView):
        counted = view.sources(histories).tocoo()  # (events, columns)
    else:
        parts = np.array_split(np.arange(count), ceil(count / _EVENTS_AT_ONCE))
        counted = sparse.vstack([_counted(view, histories, events) for events in parts], "coo")
    sample = histories.sample[counted.row]
    _, cell = np.unique(sample * counted.shape[1] + counted.col, return_inverse=True)  # of (sample, column)
    shares = counted.data / np.bincount(cell, counted.data)[cell]
    values = _rows(contributions)[sample, counted.col] if counted.nnz else 0
    return np.bincount(counted.row, shares * values, count)


def _counted(view: View, histories: Histories, events: np.ndarray) -> sparse.csr_array:
    """The columns that grow when an event, alone in a history, happens twice on its day."""

    once = _rows(view(histories.isolate(events)))
    twice = _rows(view(histories.isolate(events, times=2)))
    return twice - once


def _rows(values: Any) -> sparse.csr_array:
    """(samples, columns), from a sparse matrix or from an array of any shape."""
    if not sparse.issparse(values):
        values = values.reshape(len(values), -1)
    return sparse.csr_array(values, dtype=np.float64)
