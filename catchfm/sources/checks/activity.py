"""How much care an extract records: visits by day, and visits and people by month for each feed.

A feed is a source table or a code system. A visit is a day on which a person has a record.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from catchfm.sources.codebook import BORN, COVER_ENDS, COVER_STARTS, DIED, IS_FEMALE, IS_MALE, NO_CODE
from catchfm.sources.codes import FACTS, modality, system_of
from catchfm.sources.events import ATTRIBUTE, REGISTRY
from catchfm.sources.rows import DAY, NO_TIME, Rows, run_starts

ALL = "all records"

# The feeds of a visit are the bits of one integer. Systems that nobody knows may be many, and get only some of them.
_BITS = 64
_MOST_UNKNOWN_SYSTEMS = 24
_OTHER = "other systems' codes"
# One revision of the ICD takes over from the other, and the feed goes on.
_FAMILIES = {
    **dict.fromkeys(("ACODE", "NHIDIAGNOSIS", "ICD9CM", "ICD10CM"), "ICD diagnosis"),
    **dict.fromkeys(("ICD9Proc", "ICD10PCS"), "ICD procedure"),
}
_FACTS = {
    "birth": (BORN,),
    "sex": (IS_FEMALE, IS_MALE),
    "death": (DIED,),
    "cover": (COVER_STARTS,),
    "cover_end": (COVER_ENDS,),
}
_YEAR_DAYS = 365


def system_feed(code: str) -> str:
    """The name of the feed that a spelt code's system belongs to."""
    system = system_of(code)
    return f"{_FAMILIES.get(system, system)} codes" if system else "codes with no system"


class Feeds:
    """Gives each feed a bit, as the tables and codes of a dataset come in."""

    def __init__(self) -> None:
        self.names = [_OTHER]
        self.of_code = np.empty(0, np.uint64)
        self.of_table = np.zeros(1, np.uint64)  # table 0 is that of a source which has no tables
        self.unchecked_tables: list[int] = []
        self._unknown_systems = 0

    def add_table(self, name: str, is_feed: bool = True) -> int:
        """The number by which `Rows.table` names this table. The rows of one that is no feed count towards none."""
        if not is_feed:
            self.unchecked_tables.append(len(self.of_table))
        self.of_table = np.append(self.of_table, self._bit(f"table {name}"))
        return len(self.of_table) - 1

    def add_codes(self, codes: list[str]) -> None:
        """The next codes of the codebook."""
        self.of_code = np.append(self.of_code, np.array([self._bit_of_code(code) for code in codes], np.uint64))

    def _bit_of_code(self, code: str) -> np.uint64:
        if code in FACTS or code.startswith((REGISTRY, ATTRIBUTE)):
            return np.uint64(0)
        name = system_feed(code)
        if name not in self.names and not modality(code):
            self._unknown_systems += 1
            if self._unknown_systems > _MOST_UNKNOWN_SYSTEMS:
                name = _OTHER
        return self._bit(name)

    def _bit(self, name: str) -> np.uint64:
        if name not in self.names and len(self.names) < _BITS:
            self.names.append(name)
        return np.uint64(1 << (self.names.index(name) if name in self.names else 0))


@dataclass
class Activity:
    """Counts that add up over batches of whole patients. Days and months count from January 1970."""

    visits_by_day: Counter[int] = field(default_factory=Counter)
    visits: defaultdict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))  # by feed and month
    people: defaultdict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    cover_changes: Counter[int] = field(default_factory=Counter)  # by month: periods begun, less those ended before
    people_with: Counter[str] = field(default_factory=Counter)  # a record, and each of `_FACTS`
    deaths_by_day: Counter[int] = field(default_factory=Counter)
    last_visits_by_day: Counter[int] = field(default_factory=Counter)  # of the living
    # By the days from a living person's last visit to an end of cover that is no month's end: people, and their dates.
    cover_after_last_visit: Counter[int] = field(default_factory=Counter)
    distinct_cover_ends: Counter[int] = field(default_factory=Counter)

    @classmethod
    def of(cls, rows: Rows, feeds: Feeds) -> "Activity":
        """`rows` are clean: in order of patient and time."""
        activity = cls()
        is_fact = rows.code <= NO_CODE
        facts = rows[np.flatnonzero(is_fact)]
        for name, codes in _FACTS.items():
            activity.people_with[name] = len(run_starts(facts.subject[np.isin(facts.code, codes)]))
        deaths = facts.time[facts.code == DIED]
        activity.deaths_by_day.update(_counted(deaths // DAY))
        activity.cover_changes.update(_counted(_months(facts.time[facts.code == COVER_STARTS] // DAY)))
        activity.cover_changes.subtract(_counted(_months(facts.time[facts.code == COVER_ENDS] // DAY) + 1))

        bits = feeds.of_code[rows.code]
        if len(feeds.of_table) > 2:
            bits |= feeds.of_table[rows.table]
        for table in feeds.unchecked_tables:
            bits[rows.table == table] = 0
        bits[is_fact | (rows.time == NO_TIME)] = 0
        day = rows.time // DAY
        starts = run_starts(rows.subject, day)
        bits = np.bitwise_or.reduceat(bits, starts) if len(starts) else bits
        starts = starts[bits > 0]
        if len(starts):
            activity._count_visits(rows.subject[starts], day[starts], bits[bits > 0], feeds.names)
            activity._count_people(facts, rows.subject[starts], day[starts])
            activity._count_cover_ends(facts, rows.subject[starts], day[starts])
        return activity

    def add(self, other: "Activity") -> None:
        self.visits_by_day.update(other.visits_by_day)
        self.cover_changes.update(other.cover_changes)
        self.people_with.update(other.people_with)
        self.deaths_by_day.update(other.deaths_by_day)
        self.last_visits_by_day.update(other.last_visits_by_day)
        self.cover_after_last_visit.update(other.cover_after_last_visit)
        self.distinct_cover_ends.update(other.distinct_cover_ends)
        for feed in other.visits:
            self.visits[feed].update(other.visits[feed])
            self.people[feed].update(other.people[feed])

    def _count_visits(self, subject: np.ndarray, day: np.ndarray, bits: np.ndarray, names: list[str]) -> None:
        self.visits_by_day.update(_counted(day))
        month = _months(day)
        starts = run_starts(subject, month)
        person_month_bits = np.bitwise_or.reduceat(bits, starts)
        for counts, months, masks in ((self.visits, month, bits), (self.people, month[starts], person_month_bits)):
            counts[ALL].update(_counted(months))
            present = int(np.bitwise_or.reduce(masks))
            for bit, name in enumerate(names[: present.bit_length()]):
                if present >> bit & 1:
                    counts[name].update(_counted(months, masks & np.uint64(1 << bit) > 0))

    def _count_people(self, facts: Rows, subject: np.ndarray, day: np.ndarray) -> None:
        last_visits = _run_ends(subject)
        people = subject[last_visits]
        self.people_with["record"] = len(people)
        self.people_with["record_and_cover"] = int(np.isin(people, facts.subject[facts.code == COVER_STARTS]).sum())
        is_alive = ~np.isin(people, facts.subject[facts.code == DIED])
        self.last_visits_by_day.update(_counted(day[last_visits[is_alive]]))

    def _count_cover_ends(self, facts: Rows, subject: np.ndarray, day: np.ndarray) -> None:
        """Real cover ends with a month or a death. Periods that were inferred from the records end anywhere."""
        ends = facts[facts.code == COVER_ENDS]
        ends = ends[_run_ends(ends.subject)]
        end_days = ends.time // DAY
        telling = (_months(end_days) == _months(end_days + 1)) & ~np.isin(
            ends.subject, facts.subject[facts.code == DIED]
        )
        last_visits = _run_ends(subject)
        _, of_end, of_visit = np.intersect1d(ends.subject[telling], subject[last_visits], True, return_indices=True)
        end_days = end_days[telling][of_end]
        days_after = end_days - day[last_visits[of_visit]]
        self.cover_after_last_visit.update(_counted(days_after))
        self.distinct_cover_ends.update(_counted(np.unique([days_after, end_days], axis=1)[0]))

    def people_at(self, end: int | None) -> dict[str, int]:
        """`people_with`, and those with a death in the last year or no visit in the last two, if there is an end."""
        deaths = silent = 0
        if end is not None:
            deaths = sum(count for day, count in self.deaths_by_day.items() if day > end - _YEAR_DAYS)
            silent = sum(count for day, count in self.last_visits_by_day.items() if day <= end - 2 * _YEAR_DAYS)
        return dict(self.people_with) | {"recent_death": deaths, "silence": silent}

    def by_month(self) -> dict[str, dict[str, int]]:
        """Each feed's visits, for months written as 2013-12."""
        return {
            feed: {str(np.datetime64(month, "M")): count for month, count in sorted(self.visits[feed].items())}
            for feed in sorted(self.visits)
        }


def _run_ends(values: np.ndarray) -> np.ndarray:
    return np.append(run_starts(values), len(values))[1:] - 1


def _months(days: np.ndarray) -> np.ndarray:
    """By a table of the days in their range, as numpy converts dates slowly."""
    if not len(days):
        return days
    first = days.min()
    calendar = np.arange(first, days.max() + 1).astype("datetime64[D]")
    return calendar.astype("datetime64[M]").astype(np.int64)[days - first]


def _counted(values: np.ndarray, where: np.ndarray | None = None) -> dict[int, int]:
    if not len(values):
        return {}
    first = values.min()
    counts = np.bincount(values - first, where).astype(np.int64)
    present = np.flatnonzero(counts)
    return dict(zip((present + first).tolist(), counts[present].tolist(), strict=True))
