"""The part of an extract that may be used: what its check found, under what the config says."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any, Literal

from catchfm.errors import UserError
from catchfm.sources.checks.activity import ALL
from catchfm.sources.config import DataConfig
from catchfm.sources.events import Events

Break = dict[str, Any]  # feed, kind and day; for some kinds also level and until
_STRAYS_PER_PERSON = 1 / 3
_RENAMED_WITHIN = timedelta(62)


@dataclass(frozen=True)
class Span:
    """Shifted dates have no first or last day, unless the config gives one."""

    events: Events
    data: DataConfig

    @property
    def start(self) -> date | None:
        return self._day("start")

    @property
    def end(self) -> date | None:
        return self._day("end")

    @property
    def first_day_read(self) -> date:
        """Models read no record before it. A few early ones are strays, but what many people have is their history."""
        info = self.events.info
        are_strays = 0 < info["visits_before_start"] < _STRAYS_PER_PERSON * info["patients"]
        return self.start if self.start and (self.data.start or are_strays) else date.min

    @property
    def scoring_day(self) -> date | Literal["last"]:
        """Unless another is asked for."""
        return self.end if self.end and not self.events.info["shifted_dates"] else "last"

    @property
    def has_cover(self) -> bool:
        inferred = self.events.info["inferred_cover"] if self.data.inferred_cover is None else self.data.inferred_cover
        return bool(self.events.info["people_with"]["cover"]) and not inferred

    @property
    def quiet(self) -> timedelta:
        """How long this extract may go without a visit by chance."""
        return timedelta(self.events.info["quiet_days"])

    def accepts(self, name: str) -> bool:
        """Whether data.accept names this feed or fact."""
        return bool({accept_key(name), "all"} & set(map(accept_key, self.data.accept)))

    def accepting(self, names: Iterable[str]) -> str:
        """The setting that would accept these too."""
        return f"data.accept=[{','.join(dict.fromkeys(map(accept_key, [*self.data.accept, *names])))}]"

    def require_day(self, day: date) -> None:
        """Refuse to score on a day up to which the records are not whole."""
        info = self.events.info
        if info["shifted_dates"]:
            raise UserError(
                "This source shifts each patient's dates, so a calendar day means nothing: use --as-of last."
            )
        end = date.fromisoformat(self.data.end or info["end"])
        if self.data.end and day > end:
            raise UserError(f"--as-of {day} is after data.end={end}: change one of the two.")
        if day > max(end, min(end, date.fromisoformat(info["last_record"])) + self.quiet):
            thin = info["visits_after_end"]
            later = f", and the {thin:,} later visits are far too few" if thin else ""
            raise UserError(
                f"The records are complete only up to {end}{later}, so risks on {day} would be too low: leave out "
                f"--as-of, or set data.end={day} if nothing is missing."
            )

    def require_unbroken(self, since: date | None, until: date | None, known: Iterable[Break] = ()) -> None:
        """Refuse a feed that starts, stops or pauses between these days, unless the model was trained with that."""
        since = max(since or date.min, self.start or date.min)
        trained_with = {(each["feed"], each["kind"], each["day"]) for each in known}
        breaks = [
            each
            for each in self.events.info["breaks"]
            if _day_of(each) <= (until or date.max)
            and date.fromisoformat(each.get("until", each["day"])) > since
            and not self.accepts(each["feed"])
            and (each["feed"], each["kind"], each["day"]) not in trained_with
        ]
        if breaks:
            raise UserError(_refusal(breaks, self))

    def _day(self, key: str) -> date | None:
        found = None if self.events.info["shifted_dates"] else self.events.info[key]
        day = getattr(self.data, key) or found
        return date.fromisoformat(day) if day else None


def accept_key(name: str) -> str:
    """A feed's or a fact's name as data.accept takes it: `NHIDRUG codes` is nhidrug."""
    return "visits" if name == ALL else re.sub(r"\W+", "_", name.removesuffix(" codes")).strip("_").lower()


def describe(found: Break) -> str:
    subject = "The visits" if found["feed"] == ALL else f"The {found['feed']}"
    subject = subject.replace("The table", "The rows of table")
    month = f"{_day_of(found):%B %Y}"
    if found["kind"] == "pauses":
        return f"{subject} are missing from {month} until {date.fromisoformat(found['until']):%B %Y}"
    if found["kind"] == "falls":
        return f"{subject} fall to {found['level']:.0%} of their usual number in {month}"
    return f"{subject} {found['kind'].removesuffix('s')} in {month}"


def _refusal(breaks: list[Break], span: Span) -> str:
    accept = span.accepting(each["feed"] for each in breaks)
    stops = [each for each in breaks if each["kind"] in ("stops", "falls")]
    starts = [each for each in breaks if each["kind"] == "starts"]
    for stop in stops:
        for start in starts:
            if abs(_day_of(start) - _day_of(stop)) <= _RENAMED_WITHIN:
                return (
                    f"{describe(stop)}, and the {start['feed']} start then. If one system has two names, give the "
                    f"usual one in data.systems.NAME; if the records really changed, set {accept}."
                )
    first = breaks[0]
    keys = {"starts": f"data.start={first['day']}", "pauses": f"data.start={first.get('until')}"}
    key = keys.get(first["kind"], f"data.end={_day_of(first) - timedelta(1)}")
    return (
        f"{describe(first)}, which would change who is a case and who is listed. Supply the missing records, "
        f"set {key} to do without that period, or set {accept} if nothing is missing."
    )


def _day_of(found: Break) -> date:
    return date.fromisoformat(found["day"])
