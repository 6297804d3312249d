"""Numbers the codes of a dataset, so that each distinct one is read once and events are only integers."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from copy import copy
from enum import IntFlag, auto
from typing import Any, Self

import numpy as np
import pyarrow as pa

from catchfm.base.limits import CODE_CHARACTERS, require_within
from catchfm.sources.codes import (
    CHECK_CODES,
    CONCEPT_END,
    FACTS,
    OTHER_BIRTHS,
    Reading,
    SystemNames,
    modality,
    qualified_description,
    read,
    split_qualifier,
    system_of,
)
from catchfm.sources.events import ATTRIBUTE, MODALITIES, REGISTRY
from catchfm.sources.systems import NINTH, TENTH

# Every codebook starts with these. A number above NO_CODE is a record, a registry entry or a static fact.
BORN, DIED, IS_FEMALE, IS_MALE, NO_SEX, COVER_STARTS, COVER_ENDS, NO_CODE = range(len(FACTS) + 1)
LOCAL_SYSTEMS = b"local_systems"  # a key in the metadata of codes.parquet


class Trait(IntFlag):
    """What a row's code needs from the rows around it, or tells them."""

    NINTH = auto()
    TENTH = auto()
    SEVERAL = auto()
    UNDECIDED = auto()
    OTHER_BIRTH = auto()
    NO_MODALITY = auto()


class Codebook:
    """A cell of several codes has a number too, as has a code with two readings. Neither reaches a file."""

    def __init__(
        self,
        replacements: dict[str, str] | None = None,
        systems: Mapping[Any, str] | None = None,
        system: str | None = None,
    ) -> None:
        """`systems` and `system` are the keys of the config."""
        self.codes = [*FACTS, ""]
        self.traits = bytearray(len(self.codes))
        self.written: dict[str, int] = {}
        self.several: dict[int, list[int]] = {}
        self.undecided: dict[int, list[int]] = {}
        self.guessed_from: set[str] = set()  # the values whose label did not say that they are diagnoses
        self.table_modalities: dict[int, str] = {}
        self._names = SystemNames.of(systems or {}, system)
        self._numbers = {code: number for number, code in enumerate(self.codes)}
        self._replacements = replacements or {}
        self._descriptions: dict[int, str] = {}
        self._parents: defaultdict[int, set[str]] = defaultdict(set)
        self._plain: dict[int, int] = {}  # the code under which a source's dictionary may list this one
        self._last_dictionary = pa.array([], pa.string())
        self._last_numbers = np.array([NO_CODE], np.int32)

    def number(self, written: str) -> int:
        if written not in self.written:
            parts = list(dict.fromkeys(map(self._number_reading, read(written, self._names))))
            number = self._number_group(parts, self.several, Trait.SEVERAL)
            self.written[written] = number
            plain = split_qualifier(written)[1].removesuffix("//start")
            if plain != written and len(parts) == 1:
                self._plain[number] = self.number(plain)
        return self.written[written]

    def encode(self, codes: pa.Array, table_modality: str | None = None) -> np.ndarray:
        """The number of each code. `table_modality` is for those whose system does not tell theirs."""
        codes = codes if pa.types.is_dictionary(codes.type) else codes.dictionary_encode()
        if not codes.dictionary.equals(self._last_dictionary):
            numbers = [self.number(code or "") for code in codes.dictionary.to_pylist()]
            self._last_dictionary = codes.dictionary
            self._last_numbers = np.array([*numbers, NO_CODE], np.int32)
        if table_modality:
            for number in self._last_numbers.tolist():
                self._suggest(number, table_modality)
        indices = codes.indices.cast(pa.int32()).fill_null(-1) if codes.null_count else codes.indices
        return self._last_numbers.take(indices.to_numpy())

    def annotate(self, rows: Iterable[dict]) -> None:
        """Take the description, parent_codes and modality of each code in a source's dictionary."""
        for row in rows:
            number = self.number(row["code"] or "")
            if (row.get("modality") or "").lower() in MODALITIES:
                self._suggest(number, row["modality"].lower())
            for each in self.undecided.get(number, [number]):
                if row.get("description"):
                    self._descriptions.setdefault(each, row["description"])
                # The end of a condition is no second diagnosis of it.
                if row.get("parent_codes") and not self.codes[each].endswith(CONCEPT_END):
                    self._parents[each].update(self._spelt_parents(row["parent_codes"]))

    def for_job(self) -> Self:
        """A copy that can grow on its own. It lacks the descriptions and parents, which no job needs."""
        other = copy(self)
        vars(other).update({name: copy(value) for name, value in vars(self).items()})
        other._descriptions.clear()
        other._parents.clear()
        return other

    def absorb(self, other: Self) -> np.ndarray:
        """Take in what a job's copy has met. Returns the number here of each of its numbers."""
        for code, traits in zip(other.codes, other.traits, strict=True):
            if code not in self._numbers:
                self._add(code, traits)
        numbers = [self._numbers[code] for code in other.codes]
        for groups, theirs in ((self.several, other.several), (self.undecided, other.undecided)):
            groups |= {numbers[group]: [numbers[member] for member in members] for group, members in theirs.items()}
        self.written |= {written: numbers[number] for written, number in other.written.items()}
        self._plain |= {numbers[number]: numbers[plain] for number, plain in other._plain.items()}
        self.guessed_from |= other.guessed_from
        for number, suggestion in other.table_modalities.items():
            self._suggest(numbers[number], suggestion)
        return np.array(numbers, np.int32)

    def table(self, timed: set[int], untimed: set[int]) -> pa.Table:
        """codes.parquet, given the numbers that occur with a time and without one."""
        used = sorted(timed | untimed, key=self.codes.__getitem__)
        columns = {
            "code": pa.array([self.codes[n] for n in used], pa.string()),
            "description": pa.array([self._description(n) for n in used], pa.string()),
            "parent_codes": pa.array([self._lineage(n) for n in used], pa.list_(pa.string())),
            "modality": pa.array([self._modality(n) if n in timed else None for n in used], pa.string()),
        }
        return pa.table(columns, metadata={LOCAL_SYSTEMS: json.dumps(self._names.local)})

    def _number_reading(self, reading: Reading) -> int:
        if reading.guessed_from:
            self.guessed_from.add(reading.guessed_from)
        candidates = [self._number_code(self._replacements.get(code, code)) for code in reading.candidates]
        return self._number_group(candidates, self.undecided, Trait.UNDECIDED)

    def _number_code(self, code: str) -> int:
        if code not in self._numbers:
            require_within(len(code), CODE_CHARACTERS, "characters", "A code has", CHECK_CODES)
            self._add(code, _traits(code))
        return self._numbers[code]

    def _number_group(self, members: list[int], groups: dict[int, list[int]], trait: Trait) -> int:
        if len(members) == 1:
            return members[0]
        name = f"\0{trait.name}\0".join(self.codes[member] for member in members)
        if name not in self._numbers:
            groups[len(self.codes)] = members
            self._add(name, trait)
        return self._numbers[name]

    def _add(self, code: str, traits: int) -> None:
        self._numbers[code] = len(self.codes)
        self.codes.append(code)
        self.traits.append(traits)

    def _suggest(self, number: int, suggestion: str) -> None:
        known = self.table_modalities.get(number)
        if known == suggestion:
            return
        self.table_modalities[number] = min(suggestion, known or "other", key=MODALITIES.index)
        if suggestion != "other":
            self.traits[number] &= ~Trait.NO_MODALITY
        for member in self.several.get(number, ()):
            self._suggest(member, suggestion)

    def _spelt_parents(self, parents: list[str] | str) -> list[str]:
        cells = [parents] if isinstance(parents, str) else filter(None, parents)
        return [reading.candidates[0] for cell in cells for reading in read(cell, self._names)]

    def _description(self, number: int) -> str | None:
        description = self._descriptions.get(self._plain.get(number, number)) or self._descriptions.get(number)
        return qualified_description(split_qualifier(self.codes[number])[0], description)

    def _modality(self, number: int) -> str | None:
        if number <= NO_CODE or self.codes[number].startswith((REGISTRY, ATTRIBUTE)):
            return None
        both = (number, self._plain.get(number, number))
        told = [modality(self.codes[each]) for each in both] + [self.table_modalities.get(each) for each in both]
        return next(filter(None, told), "other")

    def _lineage(self, number: int) -> list[str]:
        """A MEDS dataset may list only each code's nearest parents, so theirs are followed too."""
        qualifier, inner = split_qualifier(self.codes[number])
        found: set[str] = set()
        new = {code for each in (number, self._plain.get(number, number)) for code in self._parents.get(each, ())}
        while new:
            found |= new
            new = {code for parent in new for code in self._parents.get(self._numbers.get(parent, -1), ())} - found
        parents = {code if split_qualifier(code)[0] else qualifier + code for code in found - {inner, ""}}
        return sorted(parents - {self.codes[number]})


def _traits(code: str) -> int:
    if code in OTHER_BIRTHS:
        return Trait.OTHER_BIRTH | Trait.NO_MODALITY
    if not modality(code) and not code.startswith((REGISTRY, ATTRIBUTE)):
        return Trait.NO_MODALITY
    return {NINTH: Trait.NINTH, TENTH: Trait.TENTH}.get(system_of(code) or "", 0)
