"""What a model relies on in an extract, and the refusal to score one that lacks it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import islice
from math import sqrt
from typing import Any, NamedTuple, Self

from catchfm.errors import UserError
from catchfm.evaluation.drift import Profile
from catchfm.sources.checks.activity import ALL
from catchfm.sources.checks.span import Break, Span

_MONTH = timedelta(365.25 / 12)
_STANDARD_ERRORS = 4.0
_FEWER_WITH_FACT = 0.1  # the share of people by which a fact may be rarer
_MORE_EXTREME = 0.4
_USED_SYSTEM, _USED_TABLE = 0.1, 0.01  # shares of the people, and of the visits
_GONE = 0.2  # of a system's share of people in training
_DEATHS = {"death": "a recorded death", "recent_death": "a death in the last year"}
_FEW_DEATHS = 0.02  # of those expected. An extract of current members has few, but some
_ENOUGH_EXPECTED = 5  # for an absence to be no accident
_SHORT_HISTORY = 0.9
_RECENT_MONTHS = 60  # of a longer history, the part that must be there and whole


class Lack(NamedTuple):
    name: str  # for data.accept
    sentence: str


@dataclass(frozen=True)
class _Share:
    part: float
    people: int

    def __str__(self) -> str:
        return f"{self.value:.0%}"

    @property
    def value(self) -> float:
        return self.part / self.people

    def is_below(self, other: Self, margin: float = _FEWER_WITH_FACT) -> bool:
        """By more than the margin, and beyond chance."""
        pooled = (self.part + other.part) / (self.people + other.people)
        error = sqrt(pooled * (1 - pooled) * (1 / self.people + 1 / other.people))
        return other.value - self.value > max(margin, _STANDARD_ERRORS * error)

    def is_gone(self, before: Self) -> bool:
        """Whether many had it before, and few have it now."""
        is_expected = before.value >= _USED_SYSTEM and before.value * self.people >= _ENOUGH_EXPECTED
        return is_expected and self.value < _GONE * before.value


@dataclass(frozen=True)
class ExtractRecord:
    """What a model folder keeps of the extract that the model was calibrated on. It holds counts only."""

    source: str
    start: str | None
    end: str | None
    has_cover: bool
    shares_dead: dict[str, float]  # ever, and in the last year
    share_covered: float  # of the people with a record
    cover_ends: bool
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
            shares_dead={fact: round(info["people_with"][fact] / info["patients"], 3) for fact in _DEATHS},
            share_covered=round(info["people_with"]["record_and_cover"] / info["people_with"]["record"], 3),
            cover_ends=bool(info["people_with"]["cover_end"]),
            tables={feed: round(count / visits[ALL], 3) for feed, count in visits.items() if feed.startswith("table ")},
            breaks=info["breaks"],
        )

    def lacks(self, span: Span, day: date | None, history_months: int) -> Iterator[Lack]:
        """What this extract had, and another that is scored on that day has not."""
        info = span.events.info
        yield from islice(self._lacks_deaths(info), 1)
        if self.has_cover and (missing := self._missing_cover(span)):
            yield Lack("cover", missing)
        visits = span.events.visits_by_month
        for table, share in self.tables.items():
            expected = share >= _USED_TABLE and share * sum(visits[ALL].values()) >= _ENOUGH_EXPECTED
            if expected and info["name"] == self.source and table not in visits:
                yield Lack(table, f"The {table} gave {share:.0%} of the visits in training, and has no rows here")
        if day and span.start and self.start and self.end and span.start > date.fromisoformat(self.start) + _MONTH:
            needed = min(_recent(history_months), date.fromisoformat(self.end) - date.fromisoformat(self.start))
            if day - span.start + span.quiet < _SHORT_HISTORY * needed:
                yield Lack(
                    "history",
                    f"The model needs {needed / _MONTH:.0f} months of history, and these records start on {span.start}",
                )

    def _lacks_deaths(self, info: dict[str, Any]) -> Iterator[Lack]:
        for fact in ["death"] if info["shifted_dates"] else _DEATHS:
            share = self.shares_dead[fact]
            expected = share * info["patients"]
            if expected >= _ENOUGH_EXPECTED and info["people_with"][fact] <= _FEW_DEATHS * expected:
                yield Lack(
                    "death",
                    f"{info['people_with'][fact]:,} of these {info['patients']:,} people have {_DEATHS[fact]}, against "
                    f"{share:.1%} in training, so the dead would be listed (see data.columns.death_date)",
                )

    def _missing_cover(self, span: Span) -> str | None:
        if not span.has_cover:
            return "These records have no periods of cover, as those in training had, so leavers would be listed"
        people_with = span.events.info["people_with"]
        people = people_with["record"]
        before = _Share(self.share_covered * people, people)
        covered = _Share(people_with["record_and_cover"], people)
        if covered.is_below(before):
            return (
                f"{covered} of these people have cover, against {before} in training, so the rest would not be listed"
            )
        # An extract of current members has no ends either, but its people still attend.
        silent = _Share(people_with["silence"], people)
        if self.cover_ends and not people_with["cover_end"] and _Share(0, people).is_below(silent):
            return (
                f"No period of cover ends, though {silent} of these people have had no visit for two years, so leavers "
                "would be listed (see data.columns.covered_to)"
            )
        return None


def _recent(history_months: int) -> timedelta:
    return min(history_months, _RECENT_MONTHS) * _MONTH


def history_start(day: date | None, history_months: int) -> date | None:
    return day - min(_recent(history_months), day - date.min) if day else None


def lacks_of_people(training: Profile, now: Profile) -> Iterator[Lack]:
    """What the people on whom the model was calibrated had, and these have not."""
    with_birth = training.people - training.by_age[-1]
    facts = {
        "birth": (with_birth, now.people - now.by_age[-1], "birth_date"),
        # Format 1 did not count it, and records that have a birth have a sex.
        "sex": (with_birth if training.with_sex is None else training.with_sex, now.with_sex or 0, "sex"),
    }
    for fact, (had, have, column) in facts.items():
        before, after = _Share(had, training.people), _Share(have, now.people)
        if (have == 0 and before.value > 0.5) or after.is_below(before):
            yield Lack(
                fact,
                f"{after} of these people have a known {fact}, against {before} in training "
                f"(see data.columns.{column})",
            )
    for name, had in (training.with_system or {}).items():
        before, after = _Share(had, training.people), _Share((now.with_system or {}).get(name, 0), now.people)
        if name.startswith("attribute ") and (after.is_below(before) or after.is_gone(before)):
            yield Lack(name, f"{after} of these people have the {name}, against {before} in training (data.attributes)")
        elif after.is_gone(before):
            yield Lack(
                name,
                f"{after} of these people have {name} that the model knows, against {before} in training "
                "(for another name or system, see data.systems and `catchfm map_codes`)",
            )
    yield from (Lack("values", sentence) for sentence in islice(_changed_values(training, now), 1))


def _changed_values(training: Profile, now: Profile) -> Iterator[str]:
    """Only a person's latest result counts, so that a change of the last months shows."""
    for code, had in (training.tested or {}).items():
        if had < _USED_SYSTEM * training.people:
            continue
        have = (now.tested or {}).get(code, 0)
        before, after = _Share(had, training.people), _Share(have, now.people)
        if after.is_gone(before):
            yield (
                f"{after} of these people have a value of {code} in a unit or a spelling that the model knows, "
                f"against {before} in training"
            )
        if not have:
            continue
        for counts, margin, words in (
            ("unread", _FEWER_WITH_FACT, "is missing, or in a unit or a spelling that the model does not know"),
            ("extreme", _MORE_EXTREME, "is extreme, as in another unit"),
        ):
            before = _Share(getattr(training, counts).get(code, 0), had)
            after = _Share(getattr(now, counts).get(code, 0), have)
            if before.is_below(after, margin):
                yield f"The latest value of {code} {words}, for {after} of those who have it and {before} in training"


def require_none(lacks: list[Lack], span: Span) -> None:
    if lacks := [lack for lack in lacks if not span.accepts(lack.name)]:
        raise UserError(
            f"{'. '.join(lack.sentence for lack in lacks)}. Supply what is missing, or train on records like these; "
            f"if nothing is missing, set {span.accepting(lack.name for lack in lacks)}."
        )
