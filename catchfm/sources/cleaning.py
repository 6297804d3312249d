"""The rules that every source's events pass, on batches of whole patients."""

from dataclasses import replace

import numpy as np

from catchfm.sources.account import Tally
from catchfm.sources.codebook import BORN, COVER_ENDS, COVER_STARTS, DIED, IS_FEMALE, IS_MALE, NO_CODE, NO_SEX
from catchfm.sources.rows import DAY, NO_TIME, Rows, run_starts


def clean(rows: Rows, needs_time: np.ndarray, distinct: bool) -> tuple[Rows, Tally]:
    """Each patient's rows in time order, with one birth, death and sex, and coverage periods that do not touch."""
    tally, keep = Tally(read=len(rows)), np.ones(len(rows), bool)

    def drop(positions: np.ndarray, reason: str) -> None:
        tally.dropped[reason] += int(keep[positions].sum())
        keep[positions] = False

    def holding(*codes: int) -> np.ndarray:
        return facts[np.isin(rows.code[facts], codes) & keep[facts]]

    facts = np.flatnonzero(rows.code <= NO_CODE)
    drop(holding(NO_CODE), "with no code")
    drop(holding(NO_SEX), "with an unknown sex")
    undated = np.flatnonzero(rows.time == NO_TIME)
    drop(undated[needs_time[rows.code[undated]]], "with no date")

    sexes = holding(IS_FEMALE, IS_MALE)
    if (rows.time[sexes] != NO_TIME).any():
        rows = replace(rows, time=rows.time.copy())
        rows.time[sexes] = NO_TIME
    for name, where, values in (("sex", sexes, rows.code), ("birth", holding(BORN), rows.time)):
        repeated, outvoted = _elect(rows, where, values, ties_lose=name == "sex")
        drop(repeated, f"repeating a {name}")
        drop(outvoted, f"with a conflicting {name}")
    drop(_before_birth(rows, holding(BORN)), "before birth")
    repeated, outvoted = _elect(rows, holding(DIED), rows.time, ties_lose=False)
    drop(repeated, "repeating a death")
    drop(outvoted, "with a conflicting death")
    drop(_inner_coverage(rows, holding(COVER_STARTS, COVER_ENDS)), "inside a longer coverage period")

    if distinct:
        again = rows.code > NO_CODE
        again[run_starts(rows.subject, rows.time, rows.code)] = False
        drop(np.flatnonzero(again), "repeating a code of the same visit")

    rows = rows if keep.all() else rows[keep]
    if ((rows.time[1:] < rows.time[:-1]) & (rows.subject[1:] == rows.subject[:-1])).any():
        rows = rows[np.lexsort((rows.time, rows.subject))]
    tally.kept = len(rows)
    return rows, tally


def _elect(rows: Rows, where: np.ndarray, values: np.ndarray, ties_lose: bool) -> tuple[np.ndarray, np.ndarray]:
    """The rows that repeat each patient's most frequent value, and those that differ. A tie goes to the lowest."""
    if not len(where):
        return where, where
    where = where[np.lexsort((values[where], rows.subject[where]))]
    starts = run_starts(rows.subject[where], values[where])
    votes, subject = np.add.reduceat(rows.votes[where], starts), rows.subject[where[starts]]
    ranked = np.lexsort((-votes, subject))
    winners = run_starts(subject[ranked])
    if ties_lose:
        winners = winners[np.isin(winners + 1, np.append(run_starts(subject[ranked], votes[ranked]), len(ranked)))]
    won = np.zeros(len(starts), bool)
    won[ranked[winners]] = True
    agrees = np.repeat(won, np.diff(starts, append=len(where)))
    outvoted = where[~agrees]
    agrees[starts] = False
    return where[agrees], outvoted


def _before_birth(rows: Rows, births: np.ndarray) -> np.ndarray:
    """Records and deaths on a day before their patient's birth."""
    starts = run_starts(rows.subject)
    born = np.full(len(starts), NO_TIME)
    born[np.searchsorted(starts, births, side="right") - 1] = rows.time[births] // DAY * DAY
    early = np.flatnonzero(rows.time < np.repeat(born, np.diff(starts, append=len(rows))))
    return early[(rows.time[early] != NO_TIME) & ((rows.code[early] > NO_CODE) | (rows.code[early] == DIED))]


def _inner_coverage(rows: Rows, where: np.ndarray) -> np.ndarray:
    """The starts and ends that vanish when periods that overlap or touch are joined."""
    ends = rows.code[where] == COVER_ENDS
    where = where[np.lexsort((ends, rows.time[where] // DAY + ends, rows.subject[where]))]
    step = np.where(rows.code[where] == COVER_ENDS, -1, 1)
    # The count of open periods, held at zero when an end has no start. A deep fall restarts it for each patient.
    fall = np.zeros(len(where), np.int64)
    fall[run_starts(rows.subject[where])] = len(where)
    before = np.cumsum(step - fall) - step
    open_before = before - np.minimum.accumulate(before)
    return where[open_before != (step < 0)]
