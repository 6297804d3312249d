"""From contributions by column, for a view that counts events, to contributions by event."""

from typing import Any

import numpy as np
from scipy import sparse

from catchfm.data.samples import Histories
from catchfm.data.streams import View

_EVENTS_AT_ONCE = 4096


def by_event(view: View, histories: Histories, contributions: Any) -> np.ndarray:
    """Share each column's contribution among the events that it counts.

    Columns that count no event of the sample, such as age or a code that is absent, are left over.
    """
    count = len(histories.codes)
    if not count:
        return np.zeros(0)
    parts = np.array_split(np.arange(count), -(-count // _EVENTS_AT_ONCE))
    counted = sparse.vstack([_counted(view, histories, events) for events in parts], "coo")
    sample = histories.sample[counted.row]
    cell = np.unique(sample * counted.shape[1] + counted.col, return_inverse=True)[1]
    shares = counted.data / np.bincount(cell, counted.data)[cell]
    values = _rows(contributions)[sample, counted.col] if counted.nnz else 0
    return np.bincount(counted.row, shares * values, count)


def _counted(view: View, histories: Histories, events: np.ndarray) -> sparse.csr_array:
    """The columns that grow when an event, alone in a history, happens twice on its day."""

    def alone(times: int) -> sparse.csr_array:
        copies, sample = np.repeat(events, times), histories.sample[events]
        facts = np.full(len(events), times), histories.age[sample], histories.sex[sample]
        return _rows(view(Histories(histories.codes[copies], histories.days_before[copies], *facts)))

    return alone(2) - alone(1)


def _rows(values: Any) -> sparse.csr_array:
    return sparse.csr_array(values if sparse.issparse(values) else values.reshape(len(values), -1), dtype=np.float64)
