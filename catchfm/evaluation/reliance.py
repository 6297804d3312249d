"""What a model relies on in an extract, and the refusal to score one that lacks it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import islice
from math import sqrt
from typing import NamedTuple, Self

from catchfm.errors import UserError
from catchfm.evaluation.drift import Profile
from catchfm.sources.checks.activity import ALL
from catchfm.sources.checks.span import Break, Span

_MONTH = timedelta(365.25 / 12)
_STANDARD_ERRORS = 4.0
_FEWER_WITH_FACT = 0.1  # the share of people by which a birth or a sex may be rarer
_USED_SYSTEM, _USED_TABLE = 0.1, 0.01  # shares of the people, and of the visits
_GONE = 0.2  # of a system's share of people in training
_FEW_DEATHS = 0.02  # of those expected. An extract of current members has few, but some
_ENOUGH_EXPECTED = 5  # for an absence to be no accident
_SHORT_HISTORY = 0.9
_RECENT_MONTHS = 60  # of a longer history, the part that must be there and whole


class Lack(NamedTuple):
    name: str  # for data.accept
    sentence: str


@dataclass(frozen=True)
class ExtractRecord:
    """What a model folder keeps of the extract that the model was calibrated on. It holds counts only."""

    source: str
    start: str | None
    end: str | None
    has_cover: bool
    share_dead: float
    tables: dict[str, float]  # each table's share of the visits
    breaks: list[Break]

    @classmethod
    def of(cls, span: Span) -> Self:
        info = span.events.info
        visits = {feed: sum(counts.values()) for feed, counts in span.events.visits_by_month.items()}
        return cls(
            source=info["name"],
            start=span.start.isoformat() if span.start else None,
            end=span.end.isoformat() if span.end else None,
            has_cover=span.has_cover,
            share_dead=round(info["people_with"]["death"] / info["patients"], 3),
            tables={feed: round(count / visits[ALL], 3) for feed, count in visits.items() if feed.startswith("table ")},
            breaks=info["breaks"],
        )

    def lacks(self, span: Span, day: date | None, history_months: int) -> Iterator[Lack]:
        """What this extract had, and another that is scored on that day has not."""
        info = span.events.info
        expected_deaths = self.share_dead * info["patients"]
        if expected_deaths >= _ENOUGH_EXPECTED and info["people_with"]["death"] <= _FEW_DEATHS * expected_deaths:
            yield Lack(
                "death",
                f"{info['people_with']['death']:,} of these {info['patients']:,} people have a recorded death, against "
                f"{self.share_dead:.0%} in training, so the dead would be listed (see data.columns.death_date)",
            )
        if self.has_cover and not span.has_cover:
            yield Lack(
                "cover",
                "These records have no periods of cover, as those in training had, so leavers would be listed",
            )
        visits = span.events.visits_by_month
        for table, share in self.tables.items():
            expected = share >= _USED_TABLE and share * sum(visits[ALL].values()) >= _ENOUGH_EXPECTED
            if expected and info["name"] == self.source and table not in visits:
                yield Lack(table, f"The {table} gave {share:.0%} of the visits in training, and has no rows here")
        if day and span.start and self.start and self.end and span.start > date.fromisoformat(self.start) + _MONTH:
            needed = min(
                min(history_months, _RECENT_MONTHS) * _MONTH,
                date.fromisoformat(self.end) - date.fromisoformat(self.start),
            )
            if day - span.start + span.quiet < _SHORT_HISTORY * needed:
                yield Lack(
                    "history",
                    f"The model needs {needed / _MONTH:.0f} months of history, and these records start on {span.start}",
                )


def history_start(day: date | None, history_months: int) -> date | None:
    return day - min(min(history_months, _RECENT_MONTHS) * _MONTH, day - date.min) if day else None


def lacks_of_people(training: Profile, now: Profile) -> Iterator[Lack]:
    """What the people on whom the model was calibrated had, and these have not."""
    facts = {
        "birth": (training.people - training.by_age[-1], now.people - now.by_age[-1], "birth_date"),
        "sex": (training.with_sex or 0, now.with_sex or 0, "sex"),
    }
    for fact, (had, have, column) in facts.items():
        before, after = had / training.people, have / now.people
        is_absent = have == 0 and before > 0.5
        if is_absent or before - after > max(_FEWER_WITH_FACT, _STANDARD_ERRORS * _error(had, training, have, now)):
            yield Lack(
                fact,
                f"{after:.0%} of these people have a known {fact}, against {before:.0%} in training "
                f"(see data.columns.{column})",
            )
    for name, before, after in _vanished(training, now, "with_system"):
        is_attribute = name.startswith("attribute ")
        what = f"the {name}" if is_attribute else f"{name} that the model knows"
        keys = (
            "see data.attributes"
            if is_attribute
            else "for another name or system, see data.systems and `catchfm map_codes`"
        )
        yield Lack(name, f"{after:.0%} of these people have {what}, against {before:.0%} in training ({keys})")
    for code, before, after in islice(_vanished(training, now, "with_values"), 1):
        yield Lack(
            "values",
            f"{after:.0%} of these people have a value of {code} in a unit or a spelling that the model knows, against "
            f"{before:.0%} in training",
        )


def _vanished(training: Profile, now: Profile, counts: str) -> Iterator[tuple[str, float, float]]:
    """What many people had in training and few have now, with both shares."""
    for name, had in (getattr(training, counts) or {}).items():
        before = had / training.people
        after = getattr(now, counts).get(name, 0) / now.people
        if before >= _USED_SYSTEM and after < _GONE * before and before * now.people >= _ENOUGH_EXPECTED:
            yield name, before, after


def require_none(lacks: list[Lack], span: Span) -> None:
    if lacks := [lack for lack in lacks if not span.accepts(lack.name)]:
        raise UserError(
            f"{'. '.join(lack.sentence for lack in lacks)}. Supply what is missing, or train on records like these; "
            f"if nothing is missing, set {span.accepting(lack.name for lack in lacks)}."
        )


def _error(had: int, training: Profile, have: int, now: Profile) -> float:
    """The standard error of the difference between the two shares."""
    pooled = (had + have) / (training.people + now.people)
    return sqrt(pooled * (1 - pooled) * (1 / training.people + 1 / now.people))
