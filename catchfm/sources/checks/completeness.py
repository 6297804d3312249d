"""The check of an extract: the days that it holds in full, the feeds that break in between, and what its cover means.

docs/extract.md gives the rules in words.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from catchfm.sources.checks.activity import ALL, Activity
from catchfm.sources.checks.drops import STANDARD_ERRORS, YEAR, Series, dispersion, find_drops, with_shoulder

# Shares of the expected visits.
_THIN, _HALVED, _GONE = 0.8, 0.5, 0.2
_SMALLEST_FEED = 0.01  # of the visits, in a feed's best month
_STRAY_SHARE = 0.02
_STRAY_SILENCE_MONTHS = 6
_LEAST_COVER = 0.1  # of its peak: records far outside everyone's cover are strays, and no small plan
_PANDEMIC = {"2020-03": 0.5, "2020-04": 0.3, "2020-05": 0.4, "2020-06": 0.6, "2020-07": 0.8, "2020-08": 0.8}

_WEEKS = 13
_YEAR_DAYS = 372  # reaches the same holidays of the year before
_LONG_WEEKEND = 3
_HOLE_DAYS, _HOLE_RATIO = 21, 4
_SILENT_VISITS = 7  # a silence in which fewer are due happens by chance more than once in a thousand times

_INFERRED_SHARE = 0.3  # of the people with cover
_INFERRED_DAYS = 10  # distinct ends, so that a few people who share their dates prove nothing
_INFERRED_PEOPLE = 30
_COLLAPSED = 0.7  # of the cover a year before


def check_extract(activity: Activity, shifted_dates: bool) -> dict[str, Any]:
    """What catchfm.json says of an extract's calendar. Shifted dates have none, but for their first and last day."""
    calendar = _MonthlyCounts.of(activity)
    first_record = min(activity.visits_by_day)
    last_record = max(activity.visits_by_day)
    inferred_cover = _cover_follows_visits(activity)
    start, end = first_record, last_record
    quiet_days = 0
    breaks = []
    if not shifted_dates:
        inferred_cover = inferred_cover or calendar.cover_collapses()
        series = calendar.series(ALL, by_cover=not inferred_cover)
        months = _complete_months(series)
        start, end = calendar.complete_days(series, months)
        quiet_days = calendar.usual_silence(end)
        breaks = list(calendar.breaks(series, months)) or calendar.holes(start, end)
    return {
        "start": _date(start),
        "end": _date(end),
        "first_record": _date(first_record),
        "last_record": _date(last_record),
        "visits_before_start": sum(count for day, count in activity.visits_by_day.items() if day < start),
        "visits_after_end": sum(count for day, count in activity.visits_by_day.items() if day > end),
        "quiet_days": quiet_days,
        "breaks": breaks,
        "inferred_cover": inferred_cover,
        "people_with": activity.people_at(None if shifted_dates else end),
    }


@dataclass(frozen=True)
class _MonthlyCounts:
    """An extract's counts as arrays over all months from its first record to its last."""

    activity: Activity
    months: np.ndarray  # since January 1970
    edges: np.ndarray  # the first day of each month, and of the next after the last

    @classmethod
    def of(cls, activity: Activity) -> "_MonthlyCounts":
        months = np.arange(min(activity.visits[ALL]), max(activity.visits[ALL]) + 2)
        return cls(activity, months[:-1], months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64))

    def series(self, feed: str, by_cover: bool = False) -> Series:
        exposure = np.ones(len(self.months))
        if by_cover and (covered := self._covered()).any():
            exposure = np.maximum(covered, _LEAST_COVER * covered.max())
        allowance = np.ones(len(self.months))
        for month, share in _PANDEMIC.items():
            allowance[self.months == np.datetime64(month).astype(np.int64)] = share
        visits, people = (self._dense(counts[feed]) for counts in (self.activity.visits, self.activity.people))
        return Series(visits, people, np.diff(self.edges), exposure, allowance)

    def cover_collapses(self) -> bool:
        """Periods that end at each person's last record leave, at the end, little more than those who just came."""
        series = self.series(ALL)
        covered = self._covered()
        last = _complete_months(series).stop - 1
        if last < YEAR or min(series.people[last], series.people[last - YEAR]) < _INFERRED_PEOPLE:
            return False
        attendance = min(series.people[last] / series.people[last - YEAR], 1)
        return bool(_THIN * series.people[last] <= covered[last] < _COLLAPSED * attendance * covered[last - YEAR])

    def complete_days(self, series: Series, months: slice) -> tuple[int, int]:
        by_day = self._dense(self.activity.visits_by_day, np.arange(self.edges[0], self.edges[-1]))
        edges = self.edges - self.edges[0]
        days_to_end = _complete_days(by_day, edges, series, months.stop)
        days_from_start = _complete_days(
            by_day[::-1], edges[-1] - edges[::-1], series[::-1], len(series) - months.start
        )
        return int(self.edges[-1] - days_from_start), int(self.edges[0] + days_to_end - 1)

    def usual_silence(self, end: int) -> int:
        """The days without any visit that are ordinary in this extract. In a file of a few people they are many."""
        days = np.array(sorted(day for day in self.activity.visits_by_day if day <= end))
        recent = days > days[-1] - _YEAR_DAYS
        longest = np.diff(days, prepend=days[0])[recent].max() - 1
        visits = sum(self.activity.visits_by_day[day] for day in days[recent].tolist())
        return int(max(longest, _SILENT_VISITS * _YEAR_DAYS // visits))

    def breaks(self, everything: Series, months: slice) -> Iterator[dict[str, Any]]:
        """Each feed that starts, stops, falls or pauses within the complete months, from which day and until which."""
        edges = self.edges[months.start :]
        everything = everything[months]
        for feed in sorted(self.activity.visits, key=lambda name: (name != ALL, name)):
            series = everything if feed == ALL else replace(self.series(feed)[months], exposure=everything.visits)
            best = series.visits.argmax()
            if series.visits[best] <= _SMALLEST_FEED * everything.visits[best]:
                continue
            for drop in find_drops(series, _HALVED):
                found = {"feed": feed, "day": _date(edges[drop.first]), "level": round(drop.level, 2)}
                if drop.recovered is not None:
                    if drop.level < _GONE:
                        yield found | {"kind": "pauses", "until": _date(edges[drop.recovered])}
                elif feed == ALL or drop.lasting_level < _GONE:
                    yield found | {"kind": "stops" if drop.level < _GONE else "falls"}
                    break
            if feed != ALL and (before := _months_before_start(series, least_history=1)):
                yield {"feed": feed, "day": _date(edges[before]), "kind": "starts"}

    def holes(self, start: int, end: int) -> list[dict[str, Any]]:
        """A silence of some weeks that empties no month. It counts if it is far longer than any other."""
        by_day = self.activity.visits_by_day
        days = np.array(sorted(day for day in by_day if start <= day <= end))
        if len(days) < _YEAR_DAYS:
            return []
        silences = np.diff(days) - 1
        second, longest = np.argsort(silences)[-2:]
        if silences[longest] < max(_HOLE_DAYS, _HOLE_RATIO * silences[second]):
            return []
        first, until = _date(days[longest] + 1), _date(days[longest + 1])
        return [{"feed": ALL, "day": first, "level": 0.0, "kind": "pauses", "until": until}]

    def _covered(self) -> np.ndarray:
        changes = self.activity.cover_changes
        earlier = sum(change for month, change in changes.items() if month < self.months[0])
        return earlier + self._dense(changes).cumsum()

    def _dense(self, counts: Counter[int], keys: np.ndarray | None = None) -> np.ndarray:
        return np.array([counts.get(key, 0) for key in (self.months if keys is None else keys).tolist()], float)


def _complete_months(series: Series) -> slice:
    """All but the strays, the thin months before the records begin in earnest, and the run-out."""
    start, stop = _without_strays(series.visits)
    start += _months_before_start(series[start:stop])
    for drop in find_drops(series[start:stop], _THIN):
        if drop.recovered is None and drop.lasting_level < _GONE:
            return slice(start, start + with_shoulder(series[start:stop], drop.first))
    return slice(start, stop)


def _months_before_start(series: Series, least_history: int = 3) -> int:
    """A start is a drop for good, in time that runs backwards."""
    drops = find_drops(series[::-1], _GONE, least_history)
    return next((len(series) - drop.first for drop in drops if drop.recovered is None), 0)


def _without_strays(visits: np.ndarray) -> tuple[int, int]:
    """The months left without a few visits that a long silence parts from the rest. This needs no large counts."""
    present = np.flatnonzero(visits)
    share_so_far = visits[present].cumsum() / visits.sum()
    first, last = np.searchsorted(share_so_far, [_STRAY_SHARE, 1 - _STRAY_SHARE])
    if last - first < 2:
        return 0, len(visits)
    steps = np.diff(present)
    cuts = np.flatnonzero(steps > max(2 * steps[first:last].max(), _STRAY_SILENCE_MONTHS))
    first = cuts[cuts < first].max(initial=-1) + 1
    last = cuts[cuts >= last].min(initial=len(present) - 1)
    return int(present[first]), int(present[last]) + 1


def _complete_days(by_day: np.ndarray, edges: np.ndarray, series: Series, months: int) -> int:
    """How many days are complete, given that this many months are, more or less: an extract may stop on any day."""
    opening, closing = edges[months - 1], edges[months]
    if opening < 7 * _WEEKS:
        return closing
    observed = by_day[opening : edges[min(months + 1, len(edges) - 1)]]
    by_weekday = by_day[opening - 7 * _WEEKS : opening].reshape(_WEEKS, 7).mean(axis=0)
    expected = np.resize(by_weekday, len(observed)) * series.allowance[months - 1]
    # Full days push this sum up and empty ones pull it down, so it peaks where the extract stops.
    stop = opening + int(np.append(0, np.cumsum(observed - _HALVED * expected)).argmax())
    between = slice(min(stop, closing) - opening, max(stop, closing) - opening)
    found, due = observed[between].sum(), expected[between].sum()
    if stop >= closing:
        stops_within_month = stop < opening + len(observed) - _LONG_WEEKEND
        return stop if stops_within_month and found >= _THIN * due else closing
    year_before = by_day[max(opening - _YEAR_DAYS, 0) : opening]
    quietest = sliding_window_view(year_before, closing - stop).sum(axis=1).min()
    is_holiday = closing - stop <= _LONG_WEEKEND or found >= _HALVED * quietest
    # Square roots of counts vary alike, even where the counts are few.
    errors = 2 * (np.sqrt(due) - np.sqrt(found)) / np.sqrt(min(dispersion(series, months), 2))
    return closing if is_holiday or errors < STANDARD_ERRORS else stop


def _cover_follows_visits(activity: Activity) -> bool:
    """Whether much of the cover ends on the person's last visit, or a fixed time after it."""
    for days, people in activity.cover_after_last_visit.most_common(1):
        many_ends = activity.distinct_cover_ends[days] >= _INFERRED_DAYS
        return people >= _INFERRED_SHARE * activity.people_with["cover"] and (days == 0 or many_ends)
    return False


def _date(day: int) -> str:
    return str(np.datetime64(int(day), "D"))
