from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catchfm.sources.cleaning import clean
from catchfm.sources.codebook import BORN, COVER_ENDS, COVER_STARTS, DIED, IS_FEMALE, IS_MALE, NO_CODE
from catchfm.sources.rows import DAY, NO_TIME, Rows, whole_patients
from catchfm.sources.shuffle import Spill, by_patient, plan_batches, spill

RECORD = NO_CODE + 1


def as_rows(events):
    subject, day, code = np.array(events, np.int64).reshape(-1, 3).T
    return Rows(subject, day * DAY, code.astype(np.int32), np.ones(len(code), np.int32), np.zeros(len(code), np.uint8))


def as_tuples(rows):
    days = [None if time == NO_TIME else time // DAY for time in rows.time.tolist()]
    return list(zip(rows.subject.tolist(), days, rows.code.tolist(), strict=True))


def cleaned(events, distinct=False):
    rows, tally = clean(as_rows(events), np.ones(RECORD + 3, bool), distinct)
    tally.closed()
    return as_tuples(rows)


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(-10, 10), st.none() | st.integers(0, 4)), min_size=1))
def test_coverage_is_the_union_of_its_periods(periods):
    events, expected = [], []
    for subject, start, length in sorted(periods, key=lambda period: period[0]):
        events += [(subject, start, COVER_STARTS)] + [(subject, start + (length or 0), COVER_ENDS)] * (
            length is not None
        )
    for subject in range(3):
        days = {d for s, a, n in periods if s == subject for d in range(a, 30 if n is None else a + n + 1)}
        for day in sorted(days):
            expected += [(subject, day, COVER_STARTS)] * (day - 1 not in days)
            expected += [(subject, day, COVER_ENDS)] * (day + 1 not in days and day != 29)
    assert cleaned(events) == expected


def test_an_end_with_no_start_does_not_disturb_the_next_period():
    events = [(1, 1, COVER_ENDS), (1, 5, COVER_STARTS), (1, 7, COVER_ENDS), (2, 0, COVER_ENDS), (3, 2, COVER_STARTS)]
    assert cleaned(events) == [events[1], events[2], events[4]]


@settings(max_examples=200)
@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3), st.sampled_from([BORN, DIED, IS_FEMALE, IS_MALE, RECORD])))
)
def test_births_deaths_and_sexes_follow_a_plain_loop(events):
    events, expected = sorted(events, key=lambda event: event[0]), []
    for subject in range(3):
        days = {code: [d for s, d, c in events if (s, c) == (subject, code)] for code in range(RECORD + 1)}
        if lead := len(days[IS_FEMALE]) - len(days[IS_MALE]):
            expected.append((subject, None, IS_FEMALE if lead > 0 else IS_MALE))
        born = max(sorted(days[BORN]), key=days[BORN].count, default=-1)
        if 2 * sum(day < born for day in days[RECORD]) > len(days[RECORD]):
            born = -1
        deaths = sorted(day for day in days[DIED] if day >= born)
        expected += [(subject, born, BORN)] * (born >= 0)
        expected += [(subject, max(deaths, key=deaths.count), DIED)] if deaths else []
        expected += [(subject, day, RECORD) for day in days[RECORD] if day >= born]
    found = cleaned(events) if events else []
    assert Counter(found) == Counter(expected)
    assert found == sorted(found, key=lambda event: (event[0], -1 if event[1] is None else event[1]))


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3), st.integers(RECORD, RECORD + 2)), min_size=1))
def test_a_repeat_counts_once_and_the_other_rows_keep_their_order(events):
    events = sorted(events, key=lambda event: event[0])
    assert cleaned(events, distinct=True) == sorted(dict.fromkeys(events), key=lambda event: event[:2])


LIVES = {
    "day zero": ("1900-01-01 born, 1899-12-30 died, 1900-01-01 seen, 2011-01-02 seen", "2011-01-02 seen"),
    "the first day there is": ("0001-01-01 born, 1753-01-01 died, 2011-01-02 seen", "2011-01-02 seen"),
    "never": ("2011-01-02 seen, 2099-12-31 died, 2999-12-31 seen, 9999-12-31 seen", "2011-01-02 seen"),
    "outnumbered": ("1900-01-01 born, 1900-01-01 born, 1950-01-01 born", "1950-01-01 born"),
    "aged 300": ("1808-03-15 born, 2108-03-15 seen", "2108-03-15 seen"),
    "born late": ("2011-01-02 seen, 2050-01-01 born", "2011-01-02 seen"),
    "died at the epoch": ("1970-01-01 died, 2011-01-02 seen", "2011-01-02 seen"),
    "always covered": ("1900-01-01 joined, 2099-12-31 left", "1900-01-01 joined"),
    "aged 100": ("1897-05-01 born, 1997-05-01 seen", None),
    "shifted": ("2099-01-01 born, 2180-01-01 seen, 2208-12-31 died", None),
    "billed after death": ("2010-12-01 died, 2011-01-02 seen", None),
}


@pytest.mark.parametrize(("written", "expected"), LIVES.values(), ids=LIVES)
def test_a_placeholder_is_unknown(written, expected):
    codes = {"born": BORN, "died": DIED, "seen": RECORD, "joined": COVER_STARTS, "left": COVER_ENDS}

    def events(text):
        pairs = map(str.split, text.split(", "))
        return [(1, int(np.datetime64(day).astype(int)), codes[what]) for day, what in pairs]

    assert cleaned(events(written)) == events(expected or written)


@pytest.mark.parametrize("grouped", [False, True])
def test_batches_hold_whole_patients_and_every_row(tmp_path, grouped):
    rng = np.random.default_rng(0)
    events = rng.integers([-30, 0, 0], [30, 9, 3], (2000, 3))
    events[:300, 0] = 2**63 - 1

    def batches(events):
        stream = (as_rows(part) for part in np.array_split(events, 45))
        if grouped:
            return list(map(as_tuples, whole_patients(stream, 100)))
        spills = [Spill(tmp_path, spill(stream, tmp_path))]
        return list(map(as_tuples, by_patient(spills, plan_batches(spills, 100), list("abc"))))

    found = batches(events[events[:, 0].argsort()] if grouped else events)
    assert len(found) > 5
    assert Counter(event for batch in found for event in batch) == Counter(map(tuple, events.tolist()))
    assert sum(len({event[0] for event in batch}) for batch in found) == len(set(events[:, 0]))
    if not grouped:
        assert found == [sorted(batch) for batch in found] == batches(rng.permutation(events))
