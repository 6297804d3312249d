import numpy as np

from catchfm.data.samples import Histories


def histories_of(*records):
    """Each record is a list of (code, days before)."""
    codes, days = np.array([event for record in records for event in record], np.int32).reshape(-1, 2).T
    return Histories(
        codes, days, np.array([*map(len, records)]), np.full(len(records), 60.0), np.ones(len(records), int)
    )
