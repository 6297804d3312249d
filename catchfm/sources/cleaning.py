"""The rules that every source's events pass, on batches of whole patients."""

from dataclasses import replace

import numpy as np

from catchfm.sources.account import Tally
from catchfm.sources.attributes import AttributeCodes
from catchfm.sources.codebook import BORN, COVER_ENDS, COVER_STARTS, DIED, IS_FEMALE, IS_MALE, NO_CODE, NO_SEX
from catchfm.sources.placeholders import LONG_AGO, is_placeholder, is_placeholder_birth
from catchfm.sources.rows import DAY, NO_TIME, Rows, comparable, run_starts

_YEAR = 365 * DAY + DAY // 4
_OLDEST_AGE_YEARS = 120
_LATEST_BILL_YEARS = 10  # a death that is longer ago than this at the first record is none


def clean(
    rows: Rows, needs_time: np.ndarray, distinct: bool, attributes: AttributeCodes | None = None
) -> tuple[Rows, Tally]:
    """Each patient's rows in time order, with one birth, death and sex, and coverage periods that do not touch."""
    tally = Tally(read=len(rows))
    keep = np.ones(len(rows), bool)
    facts = np.flatnonzero(rows.code <= NO_CODE)

    def drop(positions: np.ndarray, reason: str) -> None:
        tally.dropped[reason] += int(keep[positions].sum())
        keep[positions] = False

    def holding(*codes: int) -> np.ndarray:
        return facts[np.isin(rows.code[facts], codes) & keep[facts]]

    def elect(name: str, positions: np.ndarray, values: np.ndarray, ties_lose: bool = False) -> None:
        repeated, outvoted = _elect(rows, positions, values, ties_lose)
        drop(repeated, f"repeating a {name}")
        drop(outvoted, f"with a conflicting {name}")

    drop(holding(NO_CODE), "with no code")
    drop(holding(NO_SEX), "with an unknown sex")
    undated = np.flatnonzero(rows.time == NO_TIME)
    drop(undated[needs_time[rows.code[undated]]], "with no date")
    is_attribute = np.zeros(len(rows), bool)
    if attributes:
        is_attribute = attributes.is_attribute[rows.code]
        for positions, reason in attributes.unusable(rows):
            drop(positions, reason)

    sexes = holding(IS_FEMALE, IS_MALE)
    if (rows.time[sexes] != NO_TIME).any():
        rows = replace(rows, time=rows.time.copy())
        rows.time[sexes] = NO_TIME
    elect("sex", sexes, rows.code, ties_lose=True)
    drop(_placeholders(rows, is_attribute), "with a placeholder date")

    elect("birth", holding(BORN), rows.time)
    lives = _Lives(rows, keep & ~is_attribute)
    drop(lives.impossible_births(holding(BORN)), "with a birth that the records rule out")
    drop(lives.before_birth(holding(BORN)), "before birth")
    drop(lives.impossible_deaths(holding(DIED)), "with a death that the records rule out")
    elect("death", holding(DIED), rows.time)
    drop(_inner_coverage(rows, holding(COVER_STARTS, COVER_ENDS)), "inside a longer coverage period")

    if not keep.all():
        rows = rows[keep]
    if ((rows.time[1:] < rows.time[:-1]) & (rows.subject[1:] == rows.subject[:-1])).any():
        rows = rows[np.lexsort((rows.time, rows.subject))]
    repeats = np.empty(0, np.int64)
    if rows.values:
        rows, repeats = _in_order_of_value(rows)
    elif distinct:
        repeats = _repeats(rows)
    if distinct and len(repeats):
        tally.dropped["repeating a code of the same visit"] += len(repeats)
        rows = rows[np.delete(np.arange(len(rows)), repeats)]
    tally.kept = len(rows)
    return rows, tally


def _placeholders(rows: Rows, is_attribute: np.ndarray) -> np.ndarray:
    """The rows whose date stands for none. Cover that started long ago is still cover, and with no end it is open."""
    found = is_placeholder(rows.time)
    births = np.flatnonzero(rows.code == BORN)
    found[births] = is_placeholder_birth(rows.time[births])
    positions = np.flatnonzero(found)
    starts_period = (rows.code[positions] == COVER_STARTS) | is_attribute[positions]
    always_covered = starts_period & (rows.time[positions] < LONG_AGO + DAY)
    return positions[~always_covered]


class _Lives:
    """Checks births and deaths against their patients' dated records. The methods take and give row positions."""

    def __init__(self, rows: Rows, keep: np.ndarray) -> None:
        self._rows = rows
        self._starts = run_starts(rows.subject)
        self._is_record = keep & (rows.code > NO_CODE) & (rows.time != NO_TIME)

    def impossible_births(self, births: np.ndarray) -> np.ndarray:
        """Those that come after most of the patient's records, or give an age that nobody reaches."""
        patient = self._patient(births)
        early = self._patient(np.flatnonzero(self._is_before(births) & self._is_record))
        early_records = np.bincount(early, minlength=len(self._starts))[patient]
        records = np.add.reduceat(self._is_record, self._starts, dtype=np.int64)[patient]
        last = np.maximum.reduceat(np.where(self._is_record, self._rows.time, NO_TIME), self._starts)[patient]
        too_old = last > self._rows.time[births] + (_OLDEST_AGE_YEARS + 1) * _YEAR
        return births[too_old | (2 * early_records > records)]

    def before_birth(self, births: np.ndarray) -> np.ndarray:
        """Records and deaths on a day before their patient's birth."""
        early = np.flatnonzero(self._is_before(births))
        return early[self._is_record[early] | (self._rows.code[early] == DIED)]

    def impossible_deaths(self, deaths: np.ndarray) -> np.ndarray:
        """Those long before the patient's first record, as 1970-01-01 is."""
        never = np.iinfo(np.int64).max
        first = np.minimum.reduceat(np.where(self._is_record, self._rows.time, never), self._starts)
        first = first[self._patient(deaths)]
        return deaths[(first != never) & (first > self._rows.time[deaths] + _LATEST_BILL_YEARS * _YEAR)]

    def _patient(self, positions: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._starts, positions, side="right") - 1

    def _is_before(self, births: np.ndarray) -> np.ndarray:
        born = np.full(len(self._starts), NO_TIME)
        born[self._patient(births)] = self._rows.time[births] // DAY * DAY
        return self._rows.time < np.repeat(born, np.diff(self._starts, append=len(self._rows)))


def _repeats(rows: Rows) -> np.ndarray:
    """The rows with the patient, time and code of an earlier one."""
    positions, keys = _ties(rows)
    return np.delete(positions, run_starts(keys))


def _in_order_of_value(rows: Rows) -> tuple[Rows, np.ndarray]:
    """The rows with the results of one patient, time and code in a fixed order, and those that repeat a result."""
    positions, keys = _ties(rows)
    if not len(positions):
        return rows, positions
    order = np.arange(len(rows))
    order[positions] = positions[np.lexsort((*comparable(rows[positions].values), keys))]
    rows = rows[order]
    return rows, np.delete(positions, run_starts(keys, *comparable(rows[positions].values)))


def _ties(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The rows that share their patient, time and code with another, in order of a key for those three, and the keys.

    The rows of a patient and time must be together.
    """
    starts = run_starts(rows.subject, rows.time)
    keys = np.repeat(starts << 32, np.diff(starts, append=len(rows))) | rows.code
    # Sorting the keys alone is several times quicker than ordering the rows, and mostly shows that there is no tie.
    in_order = np.sort(keys)
    again = in_order[1:] == in_order[:-1]
    if not again.any():
        return np.empty(0, np.int64), np.empty(0, np.int64)
    is_tied = np.append(again, False) | np.append(False, again)
    return np.argsort(keys, kind="stable")[is_tied], in_order[is_tied]


def _elect(rows: Rows, positions: np.ndarray, values: np.ndarray, ties_lose: bool) -> tuple[np.ndarray, np.ndarray]:
    """The rows that repeat each patient's most frequent value, and those that differ. A tie goes to the lowest.

    A candidate is a run of rows with one patient and one value:

        patient     7         7         7         8
        value       1950      1950      1951      1960
        candidate   0         0         1         2       with 2, 1 and 1 votes, so that 0 and 2 win
        result      kept      repeated  outvoted  kept
    """
    if not len(positions):
        return positions, positions
    positions = positions[np.lexsort((values[positions], rows.subject[positions]))]
    starts = run_starts(rows.subject[positions], values[positions])
    votes = np.add.reduceat(rows.votes[positions], starts)
    subject = rows.subject[positions[starts]]

    ranked = np.lexsort((-votes, subject))
    winners = run_starts(subject[ranked])
    if ties_lose:
        ends_of_ties = np.append(run_starts(subject[ranked], votes[ranked]), len(ranked))
        winners = winners[np.isin(winners + 1, ends_of_ties)]
    won = np.zeros(len(starts), bool)
    won[ranked[winners]] = True

    agrees = np.repeat(won, np.diff(starts, append=len(positions)))
    outvoted = positions[~agrees]
    agrees[starts] = False
    return positions[agrees], outvoted


def _inner_coverage(rows: Rows, positions: np.ndarray) -> np.ndarray:
    """The starts and ends that vanish when periods that overlap or touch are joined.

    A start stays if no period is open before it, and an end stays if exactly one is. For days 1 to 5 and 3 to 8:

        day           1      3      5      8
        step          +1     +1     -1     -1
        open_before   0      1      2      1
        result        kept   inner  inner  kept
    """
    is_end = rows.code[positions] == COVER_ENDS
    # An end counts from the day after it, and there comes after a start, so that periods which touch are joined.
    positions = positions[np.lexsort((is_end, rows.time[positions] // DAY + is_end, rows.subject[positions]))]
    is_end = rows.code[positions] == COVER_ENDS
    step = np.where(is_end, -1, 1)
    # Measured from its lowest point so far, the running sum stays at zero when an end has no start. A fall to a new
    # lowest point at each patient's first row restarts it.
    fall = np.zeros(len(positions), np.int64)
    fall[run_starts(rows.subject[positions])] = len(positions)
    sum_before = np.cumsum(step - fall) - step
    open_before = sum_before - np.minimum.accumulate(sum_before)
    return positions[open_before != np.where(is_end, 1, 0)]
