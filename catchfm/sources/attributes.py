"""Facts about a person, such as smoking, as events. A source's undated rows become these only where they are named."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from catchfm.errors import UserError, unknown
from catchfm.sources.codebook import NO_CODE, Codebook
from catchfm.sources.codes import attribute_name
from catchfm.sources.events import ATTRIBUTE
from catchfm.sources.results import Result, read_result
from catchfm.sources.rows import NO_TIME, Rows, Values, comparable, is_filled, run_starts
from catchfm.sources.values import RESULT_COLUMNS, Words

_NAMES_SHOWN = 5


@dataclass(frozen=True)
class AttributeCodes:
    """Arrays over a codebook's numbers at one moment."""

    is_attribute: np.ndarray
    is_unwanted: np.ndarray
    becomes: np.ndarray  # the attribute that an undated row of this code gives, or 0
    implied: Values  # the value in such a code, as in SMOKING//never

    def named(self, rows: Rows) -> Rows:
        """The rows, with those that are undated and named made attributes."""
        found = np.flatnonzero((rows.time == NO_TIME) & (self.becomes[rows.code] > 0))
        if not len(found):
            return rows
        bare = found[~_has_result(rows[found])]
        values = dict(rows.values)
        for name, implied in self.implied.items():
            if is_filled(implied[rows.code[bare]]).any():
                values[name] = rows.column(name).copy()
                values[name][bare] = implied[rows.code[bare]]
        code = rows.code.copy()
        code[found] = self.becomes[code[found]]
        return replace(rows, code=code, values=values)

    def unusable(self, rows: Rows) -> Iterator[tuple[np.ndarray, str]]:
        """The positions of attributes that are to be dropped, with each reason."""
        positions = np.flatnonzero(self.is_attribute[rows.code])
        unwanted = self.is_unwanted[rows.code[positions]]
        yield positions[unwanted], "of an attribute that is not asked for"
        empty = ~_has_result(rows[positions])
        yield positions[empty], "of an attribute with no value"

        positions = positions[~unwanted & ~empty]
        found = rows[positions]
        positions = positions[np.lexsort((*comparable(found.values), found.time, found.code, found.subject))]
        found = rows[positions]
        is_undated = found.time == NO_TIME
        has_dates = _anywhere_in_run(~is_undated, run_starts(found.subject, found.code))
        yield positions[is_undated & has_dates], "of an undated attribute beside a dated one"

        same_time = run_starts(found.subject, found.code, found.time)
        same_value = run_starts(found.subject, found.code, found.time, *comparable(found.values))
        differs = np.zeros(len(found), bool)
        differs[np.setdiff1d(same_value, same_time)] = True
        yield positions[_anywhere_in_run(differs, same_time)], "with a conflicting attribute"
        yield np.delete(positions, same_time), "repeating an attribute"


@dataclass
class Attributes:
    """With no names, the ATTRIBUTE/ events that a source already has are all kept: its conversion named them."""

    names: list[str] = field(default_factory=list)
    enabled: bool = True
    columns: set[str] = field(default_factory=set)  # the names of the source's columns about people
    _undated: dict[int, tuple[int, Result]] = field(default_factory=dict, init=False)
    _codes: dict[int, bool] = field(default_factory=dict, init=False)  # each attribute, and whether it is wanted
    _seen: int = field(default=NO_CODE + 1, init=False)

    def __post_init__(self) -> None:
        self.names = list(dict.fromkeys(map(attribute_name, self.names))) if self.enabled else []

    def codes(self, codebook: Codebook, words: Words) -> AttributeCodes | None:
        """None while no code bears on an attribute. This may add to the codebook and to the words."""
        while self._seen < len(codebook.codes):
            self._read_code(self._seen, codebook)
            self._seen += 1
        if not self._codes:
            return None
        numbers = np.arange(len(codebook.codes))
        becomes = np.zeros(len(numbers), np.int32)
        implied = [Result()] * len(numbers) if self._undated else []
        for number, (attribute, result) in self._undated.items():
            becomes[number] = attribute
            implied[number] = result
        unwanted = [number for number, is_wanted in self._codes.items() if not is_wanted]
        return AttributeCodes(
            np.isin(numbers, list(self._codes)), np.isin(numbers, unwanted), becomes, words.values(implied)
        )

    def require_known(self, undated_codes: Sequence[str] = ()) -> None:
        """Refuse a name that is no column or attribute of the source, and opens none of its undated codes."""
        known = self.columns | {_head(code.removeprefix(ATTRIBUTE)) for code in undated_codes}
        known |= {code.removeprefix(ATTRIBUTE) for code in undated_codes if code.startswith(ATTRIBUTE)}
        for name in self.names:
            if not known:
                raise UserError(
                    f"data.attributes names {name}, but the source has no columns about people and no undated rows: "
                    "give a file of them in data.people."
                )
            if name not in known:
                raise unknown("name in data.attributes", name, known)

    def _read_code(self, number: int, codebook: Codebook) -> None:
        code = codebook.codes[number]
        if code.startswith(ATTRIBUTE):
            self._codes[number] = self.enabled and (not self.names or code.removeprefix(ATTRIBUTE) in self.names)
        elif self.names and attribute_name(code) in self.names:
            self._undated[number] = codebook.number(ATTRIBUTE + code), Result(category="yes")
        elif self.names and _head(code) in self.names:
            self._undated[number] = codebook.number(ATTRIBUTE + _head(code)), read_result(_tail(code))


def unread_note(undated_codes: list[str]) -> str:
    names = sorted(set(map(_head, undated_codes)))
    return (
        f"The undated rows of {len(undated_codes):,} distinct codes are not read by any model. To read some, name them "
        f"in data.attributes, as in [{','.join(names[:_NAMES_SHOWN])}]."
    )


def _head(code: str) -> str:
    return attribute_name(code.partition("/")[0])


def _tail(code: str) -> str:
    return code.partition("/")[2].lstrip("/")


def _has_result(rows: Rows) -> np.ndarray:
    return np.logical_or.reduce([is_filled(rows.column(name)) for name in RESULT_COLUMNS])


def _anywhere_in_run(flags: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return np.repeat(np.logical_or.reduceat(flags, starts), np.diff(starts, append=len(flags)))
