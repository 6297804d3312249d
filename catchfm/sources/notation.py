"""What only a whole column of results can tell: its decimal mark, and which of its strings are categories."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from catchfm.errors import UserError
from catchfm.sources.config import DECIMAL_MARKS
from catchfm.sources.results import LONGEST_CATEGORY, USUAL_CATEGORIES, decimal_marks, read_result

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_FEWEST_PEOPLE = 5
_SMALL_COLUMN_SHARE = 0.01  # in a column of a few results, this share of them is enough for a short string
_SHORT_WORDS = 3
_OUTVOTES = 20  # numbers with one decimal mark, for each stray with the other

_COUNTS = r"""
    SELECT count(written), count_if(contains(written, ',') AND regexp_matches(written, '\d,\d')) FROM ({rows})
"""
_SHAPES = r"""
    SELECT regexp_replace(written, '[2-9]', '1', 'g') AS shape, count(*) FROM ({rows})
    WHERE length(written) <= $longest AND regexp_matches(written, '\d[.,]\d')
    GROUP BY ALL
"""
_STRINGS = """
    SELECT lower(trim(written)) AS string, count(DISTINCT subject_id) AS people FROM ({rows})
    WHERE length(written) <= $longest AND try_cast(written AS DOUBLE) IS NULL
    GROUP BY ALL HAVING people >= $fewest
"""


@dataclass(frozen=True)
class Notation:
    decimal_mark: str = "."
    categories: frozenset[str] | None = None  # None keeps them all


def survey(
    db: "DuckDBPyConnection",
    rows: str,
    where: str,
    decimal: str | None,
    beside: Sequence[str] = (),
    keep_rare: bool = False,
) -> Notation | None:
    """`rows` is a query for subject_id and `written`. The result is None if nothing is written.

    `beside` are such queries for the same file's columns, which decide the decimal mark where this one cannot.
    """
    [(count, with_comma)] = db.execute(_COUNTS.format(rows=rows)).fetchall()
    if not count:
        return None
    stated = DECIMAL_MARKS.get(decimal or "")
    votes = _votes(db, rows) if with_comma or stated or beside else Counter()
    if (votes["1,234"] or votes["1.234"]) and not (votes["."] or votes[","] or stated):
        around = sum((_votes(db, other) for other in beside), Counter[str]())
        votes.update({mark: around[mark] for mark in ".,"})
    if stated and votes["."] and not with_comma:
        stated = "."  # the key is meant for another column
    return Notation(stated or _decimal_mark(votes, where), None if keep_rare else _categories(db, rows, count))


def _votes(db: "DuckDBPyConnection", rows: str) -> Counter[str]:
    """How many numbers need each decimal mark, and how many are like 1,234 or like 1.234."""
    votes = Counter[str]()
    for shape, count in db.execute(_SHAPES.format(rows=rows), {"longest": LONGEST_CATEGORY}).fetchall():
        marks = decimal_marks(shape)
        if len(marks) > 1:
            marks = "1,234" if "," in shape else "1.234"
        votes[marks] += count
    return votes


def _decimal_mark(votes: Counter[str], where: str) -> str:
    for mark, other, open_to_doubt in ((".", ",", "1,234"), (",", ".", "1.234")):
        if votes[mark] > _OUTVOTES * votes[other] and _OUTVOTES * votes[mark] >= votes[open_to_doubt]:
            return mark
    if votes["1,234"] or (votes["1.234"] and votes[","] > votes["."]):
        raise UserError(
            f"{where} has {votes['1,234'] + votes['1.234']:,} number(s) like 1,234 or 1.234, and its other numbers "
            "do not show which mark is the decimal one: set data.decimal=point or data.decimal=comma."
        )
    return "."


def _categories(db: "DuckDBPyConnection", rows: str, count: int) -> frozenset[str]:
    limits = {"longest": LONGEST_CATEGORY, "fewest": min(_FEWEST_PEOPLE, _SMALL_COLUMN_SHARE * count)}
    strings = db.execute(_STRINGS.format(rows=rows), limits).fetchall()
    common = [string for string, people in strings if people >= _FEWEST_PEOPLE or len(string.split()) <= _SHORT_WORDS]
    return frozenset(USUAL_CATEGORIES) | {read_result(string).category for string in common}
