"""The check of an extract, on visits drawn from a known daily rate."""

import numpy as np
import pytest

from catchfm.sources.checks.activity import Activity, Feeds
from catchfm.sources.checks.completeness import check_extract
from catchfm.sources.codebook import COVER_ENDS, COVER_STARTS, Codebook
from catchfm.sources.rows import DAY, Rows

DAYS = np.arange("2014-01-01", "2022-01-01", dtype="datetime64[D]")
YEARS = np.arange(len(DAYS)) / 365.25
WHOLE = {"start": "2014-01-01", "end": "2021-12-31", "breaks": []}
DIAGNOSIS, DRUG = "ICD10CM/J00", "NDC/00002143380"


def between(first, last, level):
    return np.where((np.datetime64(first) <= DAYS) & (np.datetime64(last) >= DAYS), level, 1.0)


def since(day, level):
    return between(day, "2099-01-01", level)


def until(day, level):
    return between("1900-01-01", day, level)


def check(rates, *, people=2000, strays=(), cover=None, seed=0):
    """`rates` gives each code's events a day, as a multiple of six a year for each person."""
    random = np.random.default_rng(seed)
    codebook = Codebook()
    parts = [(0, np.datetime64(day).astype(int), codebook.number(DIAGNOSIS)) for day in strays]
    for code, rate in (rates if isinstance(rates, dict) else {DIAGNOSIS: rates}).items():
        day = np.repeat(DAYS.astype(int), random.poisson(rate * people * 6 / 365, len(DAYS)))
        parts.append((random.integers(people, size=len(day)), day, codebook.number(code)))
    if cover:
        subject, day, _ = parts[-1]
        last_visit = np.zeros(people, int)
        np.maximum.at(last_visit, subject, day)
        parts += [
            (np.arange(people), DAYS[0].astype(int), COVER_STARTS),
            (np.arange(people), cover(last_visit), COVER_ENDS),
        ]
    subject, day, code = np.hstack([np.vstack(np.broadcast_arrays(*map(np.atleast_1d, part))) for part in parts])
    rows = Rows(subject, day * DAY, code, np.ones_like(code), np.zeros_like(code))[np.lexsort((day, subject))]
    feeds = Feeds()
    feeds.add_codes(codebook.codes)
    return check_extract(Activity.of(rows, feeds), shifted_dates=False)


WEEKDAYS = np.where(np.is_busday(DAYS), 1.35, 0.1)
CHRISTMAS = np.array([0.3 if str(day)[5:] >= "12-24" else 1 for day in DAYS])
SPRING_2020 = between("2020-03-15", "2020-05-15", 0.35) * between("2020-05-16", "2020-07-01", 0.7)
HARMLESS = {
    "steady": 1.0,
    "a plan that grows twentyfold": np.exp(0.375 * (YEARS - 8)),
    "a plan that doubles at once": until("2020-12-31", 0.5),
    "a plan that shrinks by a quarter a year": 0.75**YEARS,
    "a plan that lost a third years ago": since("2018-01-01", 0.65),
    "a winter peak": 1 + 0.5 * np.cos(2 * np.pi * YEARS),
    "a summer peak": 1 - 0.5 * np.cos(2 * np.pi * YEARS),
    "one bad season": between("2021-06-01", "2021-09-30", 1.8),
    "weekends and Christmas": WEEKDAYS * CHRISTMAS,
    "spring 2020": SPRING_2020,
    "dates kept to the month": 30.0 * (DAYS.astype("datetime64[M]") == DAYS),
    "ICD-9 to ICD-10": {"ICD9CM/460": since("2015-10-01", 0), DIAGNOSIS: until("2015-09-30", 0)},
    "vaccines in autumn": {DIAGNOSIS: 1.0, "CVX/141": 0.5 * (abs(YEARS % 1 - 0.8) < 0.1)},
    "a tiny feed that stops": {DIAGNOSIS: 1.0, DRUG: 0.003 * since("2019-01-01", 0)},
}


@pytest.mark.parametrize("people", [300, 10_000])
@pytest.mark.parametrize("name", HARMLESS)
def test_an_ordinary_extract_is_whole(name, people):
    assert check(HARMLESS[name], people=people).items() >= WHOLE.items()


@pytest.mark.parametrize("last_day", ["2020-03-31", "2020-04-30", "2020-06-30"])
def test_an_extract_may_end_in_the_dip_of_2020(last_day):
    assert check(SPRING_2020 * (np.datetime64(last_day) >= DAYS))["end"] == last_day


@pytest.mark.parametrize("seed", range(20))
def test_ten_people_may_be_scored_on_the_last_day(seed):
    found = check({DIAGNOSIS: 1.0, DRUG: 0.3}, people=10, seed=seed, strays=["2031-05-05"])
    assert (found["breaks"], found["visits_after_end"]) == ([], 1)
    assert np.datetime64(found["end"]) + found["quiet_days"] >= DAYS[-1]


@pytest.mark.parametrize("shape", ["steady", "a winter peak", "weekends and Christmas", "a plan that grows twentyfold"])
@pytest.mark.parametrize(
    ("thinning", "end"),
    [
        (since("2021-07-01", 0.08), "2021-06-30"),
        (since("2021-02-01", 0.08), "2021-01-31"),
        (since("2019-07-01", 0.08), "2019-06-30"),
        (since("2021-12-04", 0), "2021-12-03"),
        (since("2021-11-24", 0), "2021-11-23"),
        (since("2021-11-01", 0.4) * since("2021-12-01", 0.4), "2021-10-31"),
    ],
)
def test_the_data_ends_on_its_last_complete_day(shape, thinning, end):
    assert check(HARMLESS[shape] * thinning, people=10_000)["end"] == end


def test_a_gentle_run_out_is_found_from_its_first_month():
    thinning = (
        since("2021-09-01", 0.86) * since("2021-10-01", 0.8) * since("2021-11-01", 0.6) * since("2021-12-01", 0.4)
    )
    assert check(thinning, people=10_000)["end"] == "2021-08-31"


def test_strays_move_neither_end():
    strays = [*(f"{year}-{month:02}-09" for year in range(1990, 2014) for month in range(1, 13)), "2027-05-05"]
    assert check(1.0, strays=strays).items() >= (WHOLE | {"visits_before_start": 288, "visits_after_end": 1}).items()


@pytest.mark.parametrize(
    ("drugs", "kind", "day"),
    [
        (since("2018-04-01", 0), "stops", "2018-04-01"),
        (since("2021-12-01", 0), "stops", "2021-12-01"),
        (since("2021-10-01", 0.3), "falls", "2021-10-01"),
        (until("2017-02-28", 0.02), "starts", "2017-03-01"),
        (until("2021-11-30", 0), "starts", "2021-12-01"),
        (between("2019-02-01", "2019-03-31", 0), "pauses", "2019-02-01"),
    ],
)
def test_a_feed_that_breaks_is_named(drugs, kind, day):
    found = check({DIAGNOSIS: 1.0, DRUG: 0.1 * drugs}, people=5000)
    assert [(each["feed"], each["kind"], each["day"]) for each in found["breaks"]] == [("NDC codes", kind, day)]


@pytest.mark.parametrize(
    ("rate", "kind"), [(between("2018-05-01", "2018-05-31", 0), "pauses"), (since("2018-05-01", 0.35), "falls")]
)
def test_a_hole_or_a_lasting_fall_in_all_records_is_named(rate, kind):
    (first, *_) = check(rate)["breaks"]
    assert (first["feed"], first["kind"], first["day"]) == ("all records", kind, "2018-05-01")


@pytest.mark.parametrize(
    ("cover", "inferred"),
    [
        (lambda last_visit: last_visit, True),
        (lambda last_visit: last_visit + 548, True),
        (lambda last_visit: last_visit + np.arange(len(last_visit)) % 9, True),
        (lambda last_visit: DAYS[-1].astype(int), False),
    ],
)
def test_cover_that_follows_the_last_visit_is_inferred(cover, inferred):
    assert check(1.0, cover=cover)["inferred_cover"] == inferred


def test_a_hole_of_some_weeks_is_named_though_it_empties_no_month():
    (hole,) = check(WEEKDAYS * between("2018-05-15", "2018-06-13", 0))["breaks"]
    assert (hole["kind"], hole["day"], hole["until"]) == ("pauses", "2018-05-15", "2018-06-14")
    closed_each_summer = np.array([not "07-20" <= str(day)[5:] <= "08-15" for day in DAYS])
    assert not check(1.0 * closed_each_summer)["breaks"]


def test_a_small_extract_may_stop_in_the_middle_of_a_month():
    assert "2021-12-10" <= check(since("2021-12-16", 0), people=100)["end"] <= "2021-12-15"
