"""How much care an extract records: visits by day, and visits and people by month for each feed.

A feed is a source table or a code system. A visit is a day on which a person has a record.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from catchfm.sources.codebook import BORN, COVER_ENDS, COVER_STARTS, DIED, IS_FEMALE, IS_MALE, NO_CODE
from catchfm.sources.codes import modality
from catchfm.sources.events import REGISTRY
from catchfm.sources.rows import DAY, NO_TIME, Rows, run_starts

ALL = "all records"

# The feeds of a visit are the bits of one integer. Systems that nobody knows may be many, and get only some of them.
_BITS, _MOST_UNKNOWN_SYSTEMS = 64, 24
_OTHER = "other systems"
# One revision of the ICD takes over from the other, and the feed goes on.
_FAMILIES = {"ICD9CM": "ICD diagnosis", "ICD10CM": "ICD diagnosis", "ICD9Proc": "ICD procedure"}
_FAMILIES["ICD10PCS"] = _FAMILIES["ICD9Proc"]
_FACTS = {"birth": (BORN,), "sex": (IS_FEMALE, IS_MALE), "death": (DIED,), "cover": (COVER_STARTS,)}


def system_feed(code: str) -> str:
    """The name of the feed that a spelt code's system belongs to."""
    system, slash, _ = code.partition("/")
    return f"{_FAMILIES.get(system, system)} codes" if slash else "codes with no system"


class Feeds:
    """Gives each feed a bit, as the tables and codes of a dataset come in."""

    def __init__(self) -> None:
        self.names = [_OTHER]
        self.of_code = np.empty(0, np.uint64)
        self.of_table = np.zeros(1, np.uint64)  # table 0 is that of a source which has no tables
        self._unknown_systems = 0

    def add_table(self, name: str) -> int:
        """The number by which `Rows.table` names this table."""
        self.of_table = np.append(self.of_table, self._bit(f"table {name}"))
        return len(self.of_table) - 1

    def add_codes(self, codes: list[str]) -> None:
        """The next codes of the codebook."""
        self.of_code = np.append(self.of_code, np.array([self._bit(self._feed_of(code)) for code in codes], np.uint64))

    def _feed_of(self, code: str) -> str:
        name = system_feed(code)
        if name in self.names or modality(code) or code.startswith(REGISTRY):
            return name
        self._unknown_systems += 1
        return name if self._unknown_systems <= _MOST_UNKNOWN_SYSTEMS else _OTHER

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
    people_with: Counter[str] = field(default_factory=Counter)  # a record, a birth, a sex, a death, cover

    @classmethod
    def of(cls, rows: Rows, feeds: Feeds) -> "Activity":
        """`rows` are clean: in order of patient and time."""
        activity = cls()
        is_fact = rows.code <= NO_CODE
        facts = rows[np.flatnonzero(is_fact)]
        for name, codes in _FACTS.items():
            activity.people_with[name] = len(run_starts(facts.subject[np.isin(facts.code, codes)]))
        activity.cover_changes.update(_counted(_months(facts.time[facts.code == COVER_STARTS] // DAY)))
        activity.cover_changes.subtract(_counted(_months(facts.time[facts.code == COVER_ENDS] // DAY) + 1))

        bits = feeds.of_code[rows.code]
        if len(feeds.of_table) > 2:
            bits |= feeds.of_table[rows.table]
        bits[is_fact | (rows.time == NO_TIME)] = 0
        day = rows.time // DAY
        starts = run_starts(rows.subject, day)
        bits = np.bitwise_or.reduceat(bits, starts) if len(starts) else bits
        starts = starts[bits > 0]
        if len(starts):
            activity._count_visits(rows.subject[starts], day[starts], bits[bits > 0], feeds.names)
            activity._count_cover_on_visits(facts, rows.subject[starts], day[starts])
        return activity

    def add(self, other: "Activity") -> None:
        self.visits_by_day.update(other.visits_by_day)
        self.cover_changes.update(other.cover_changes)
        self.people_with.update(other.people_with)
        for feed in other.visits:
            self.visits[feed].update(other.visits[feed])
            self.people[feed].update(other.people[feed])

    def _count_visits(self, subject: np.ndarray, day: np.ndarray, bits: np.ndarray, names: list[str]) -> None:
        self.visits_by_day.update(_counted(day))
        self.people_with["record"] = len(run_starts(subject))
        month = _months(day)
        starts = run_starts(subject, month)
        person_month_bits = np.bitwise_or.reduceat(bits, starts)
        for counts, months, masks in ((self.visits, month, bits), (self.people, month[starts], person_month_bits)):
            counts[ALL].update(_counted(months))
            present = int(np.bitwise_or.reduce(masks))
            for bit, name in enumerate(names[: present.bit_length()]):
                if present >> bit & 1:
                    counts[name].update(_counted(months, masks & np.uint64(1 << bit) > 0))

    def _count_cover_on_visits(self, facts: Rows, subject: np.ndarray, day: np.ndarray) -> None:
        """How many people's cover ends, and how many of those ends fall on their last visit."""
        ends = facts[facts.code == COVER_ENDS]
        last_ends = ends[np.append(run_starts(ends.subject)[1:], len(ends))[: len(ends)] - 1]
        last_visits = np.append(run_starts(subject)[1:], len(subject)) - 1
        _, of_end, of_visit = np.intersect1d(last_ends.subject, subject[last_visits], True, return_indices=True)
        self.people_with["an end of cover"] = len(of_end)
        on_visit = last_ends.time[of_end] // DAY == day[last_visits[of_visit]]
        self.people_with["cover up to the last visit"] = int(on_visit.sum())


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
