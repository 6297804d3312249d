"""The dates that databases and spreadsheets write in place of an unknown or an open one."""

import numpy as np

from catchfm.sources.rows import DAY, NO_TIME


def _days(*dates: str) -> np.ndarray:
    return np.array(dates, "datetime64[D]").astype(np.int64)


# Day zero of Access, Excel and SQL Server. Someone may truly have been born before it.
_DAY_ZERO = _days("1899-12-30", "1899-12-31", "1900-01-01")
_FAR_FUTURE = _days("2079-06-06", "2099-01-01", "2099-12-31", "2100-01-01")
_NEVER = _days("2262-04-11")[0]  # the last day that pandas can hold
_SHIFTED_SHARE = 0.1

LONG_AGO = _DAY_ZERO[-1] * DAY


def is_placeholder(time: np.ndarray) -> np.ndarray:
    """For the times of records, deaths and ends of cover, in microseconds since 1970."""
    found = (time < LONG_AGO + DAY) & (time != NO_TIME)
    late = np.flatnonzero(time >= _FAR_FUTURE[0] * DAY)
    days = time[late] // DAY
    found[late] = np.isin(days, _FAR_FUTURE) | (days >= _NEVER)
    # Where many other dates lie that far ahead, they were shifted there, and any of them may fall on such a day.
    if len(late) and (~found[late]).sum() > _SHIFTED_SHARE * (~found & (time != NO_TIME)).sum():
        found[late] = days >= _NEVER
    return found


def is_placeholder_birth(time: np.ndarray) -> np.ndarray:
    days = time // DAY
    return np.isin(days, _DAY_ZERO) | (days >= _NEVER)
