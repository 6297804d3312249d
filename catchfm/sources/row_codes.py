"""Settles the codes that cannot be read on their own: cells of several, ICD codes of either revision, and births."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from catchfm.sources.billing_codes import Habits
from catchfm.sources.codebook import BORN, Codebook, Trait
from catchfm.sources.codes import split_qualifier
from catchfm.sources.events import REGISTRY
from catchfm.sources.rows import DAY, NO_TIME, Rows, run_starts
from catchfm.sources.systems import NINTH, TENTH

_TENTH_BEGINS = np.datetime64("2015-10-01").astype(np.int64)  # in the United States
_DAYS = np.arange(*np.array(["1900-01-01", "2300-01-01"], "datetime64[D]").astype(np.int64))


@dataclass(frozen=True)
class RowCodes:
    """A codebook's arrays at one moment, so that a batch can be settled while the next is read."""

    names: pa.Array
    traits: np.ndarray
    first_member: np.ndarray  # the codes of cell n are members[first_member[n] : first_member[n + 1]]
    members: np.ndarray
    choices: np.ndarray  # (codes, 2): what each is read as among ICD-9 codes, and among ICD-10 codes

    @classmethod
    def of(cls, codebook: Codebook, names: pa.Array) -> Self:
        sizes = np.zeros(len(names) + 1, np.int64)
        sizes[[number + 1 for number in codebook.several]] = [len(cell) for cell in codebook.several.values()]
        members = np.array([member for cell in codebook.several.values() for member in cell], np.int32)
        return cls(names, np.frombuffer(bytes(codebook.traits), np.uint8), sizes.cumsum(), members, _choices(codebook))

    def settle(self, rows: Rows) -> Rows:
        """`rows` hold whole patients. A step is skipped if no code of the dataset needs it."""
        needed = np.bitwise_or.reduce(self.traits)
        if needed & Trait.SEVERAL:
            rows = self._expanded(rows)
        if needed & Trait.UNDECIDED:
            rows = self._decided(rows)
        if needed & Trait.OTHER_BIRTH:
            rows = self._with_births(rows)
        if needed & Trait.NO_MODALITY:
            rows = self._undated_at_birth(rows)
        return rows

    def _having(self, rows: Rows, trait: Trait) -> np.ndarray:
        return (self.traits & int(trait) > 0)[rows.code]

    def _expanded(self, rows: Rows) -> Rows:
        """A row for each code of a cell.

        Rows [A, "B,C", D] have the sizes [1, 2, 1], so origin is [0, 1, 1, 2] and place_in_cell is [0, 0, 1, 0].
        """
        sizes = np.maximum(np.diff(self.first_member), 1)[rows.code]
        origin = np.repeat(np.arange(len(rows)), sizes)
        place_in_cell = np.arange(len(origin)) - (sizes.cumsum() - sizes)[origin]
        rows = rows[origin]
        cells = self._having(rows, Trait.SEVERAL)
        rows.code[cells] = self.members[self.first_member[rows.code[cells]] + place_in_cell[cells]]
        return rows

    def _decided(self, rows: Rows) -> Rows:
        """A code of either revision follows most of its visit's codes, or else its month's, or else the calendar."""
        as_ninth, as_tenth = self.choices.T
        # Those that read the same either way are settled first, so that they have a vote.
        settled = np.where(as_ninth == as_tenth, as_ninth, np.arange(len(self.names), dtype=np.int32))
        rows = replace(rows, code=settled[rows.code])
        undecided = np.flatnonzero(self._having(rows, Trait.UNDECIDED))
        if not len(undecided):
            return rows
        votes = self._having(rows, Trait.TENTH).astype(np.int8) - self._having(rows, Trait.NINTH)
        day = np.clip(rows.time // DAY, _DAYS[0], _DAYS[-1]) - _DAYS[0]  # a place in _DAYS
        month = _DAYS.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
        month = (month - month[0])[day]
        patient = _patient_numbers(rows)
        # Only the patients with such a code are grouped into visits, as that takes a sort.
        theirs = np.flatnonzero(np.isin(patient, patient[undecided], kind="table"))
        visit = np.unique(patient[theirs] * len(_DAYS) + day[theirs], return_inverse=True)[1]
        by_visit = np.bincount(visit, votes[theirs])[visit[np.searchsorted(theirs, undecided)]]
        by_month = np.bincount(month, votes)[month[undecided]]
        is_tenth = np.select(
            [by_visit != 0, by_month != 0], [by_visit > 0, by_month > 0], _DAYS[day[undecided]] >= _TENTH_BEGINS
        )
        rows.code[undecided] = self.choices[rows.code[undecided], is_tenth.astype(int)]
        return rows

    def _with_births(self, rows: Rows) -> Rows:
        """Another spelling of a birth is believed of a patient who has no MEDS_BIRTH."""
        is_dated = rows.time != NO_TIME
        others = np.flatnonzero(self._having(rows, Trait.OTHER_BIRTH) & is_dated)
        code = rows.code.copy()
        code[others[~np.isin(rows.subject[others], rows.subject[(code == BORN) & is_dated])]] = BORN
        return replace(rows, code=code)

    def _undated_at_birth(self, rows: Rows) -> Rows:
        """Converters date race and the like at birth. Such a fact is no visit."""
        births = np.flatnonzero((rows.code == BORN) & (rows.time != NO_TIME))
        if not len(births):
            return rows
        patient = _patient_numbers(rows)
        birth_day = np.full(patient[-1] + 1, NO_TIME)
        birth_day[patient[births]] = rows.time[births] // DAY
        facts = self._having(rows, Trait.NO_MODALITY) & (rows.time // DAY == birth_day[patient])
        return replace(rows, time=np.where(facts, NO_TIME, rows.time)) if facts.any() else rows


def _patient_numbers(rows: Rows) -> np.ndarray:
    """The subjects [7, 7, 3, 9, 9] give [0, 0, 1, 2, 2]."""
    starts = run_starts(rows.subject)
    return np.repeat(np.arange(len(starts)), np.diff(starts, append=len(rows)))


def _choices(codebook: Codebook) -> np.ndarray:
    choices = np.arange(len(codebook.codes), dtype=np.int32).repeat(2).reshape(-1, 2)
    habits = None
    for number, candidates in codebook.undecided.items():
        plain = {each: split_qualifier(codebook.codes[each].removeprefix(REGISTRY))[1] for each in candidates}
        by_system = {code.partition("/")[0]: each for each, code in plain.items()}
        if NINTH in by_system and TENTH in by_system:
            choices[number] = by_system[NINTH], by_system[TENTH]
            continue
        habits = habits or Habits.of(codebook.guessed_from)
        diagnosis = by_system.pop(NINTH, None) or by_system.pop(TENTH)
        (procedure,) = by_system.values()
        in_diagnosis_table = codebook.table_modalities.get(number) == "diagnosis"
        is_diagnosis = in_diagnosis_table or habits.is_diagnosis(plain[procedure].partition("/")[2])
        choices[number] = diagnosis if is_diagnosis else procedure
    return choices
