"""Numbers the codes of a dataset, so that each distinct one is spelt once and events are only integers."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from catchfm.sources.codes import FACTS, modality, qualified_description, spell, split_qualifier
from catchfm.sources.events import MODALITIES, REGISTRY

# Every codebook starts with these. A number above NO_CODE is a record, a registry entry or a static fact.
BORN, DIED, IS_FEMALE, IS_MALE, NO_SEX, COVER_STARTS, COVER_ENDS, NO_CODE = range(len(FACTS) + 1)


class Codebook:
    def __init__(self, replacements: dict[str, str] | None = None) -> None:
        self.codes = [*FACTS, ""]
        self.written: dict[str, int] = {}
        self._numbers = {code: number for number, code in enumerate(self.codes)}
        self._replacements = replacements or {}
        self._descriptions: dict[int, str] = {}
        self._parents: defaultdict[int, set[str]] = defaultdict(set)
        self._modalities: dict[int, str] = {}
        self._last: tuple[pa.Array, np.ndarray] = pa.array([], pa.string()), np.array([NO_CODE], np.int32)

    def number(self, written: str) -> int:
        if written not in self.written:
            code = spell(written)
            code = self._replacements.get(code, code)
            self.written[written] = self._numbers.setdefault(code, len(self.codes))
            if self.written[written] == len(self.codes):
                self.codes.append(code)
            if split_qualifier(code)[0]:
                self.number(split_qualifier(written)[1])  # so that a source's dictionary describes it
        return self.written[written]

    def encode(self, codes: pa.Array, table_modality: str | None = None) -> np.ndarray:
        """The number of each code. `table_modality` is for those whose system does not tell theirs."""
        codes = codes if pa.types.is_dictionary(codes.type) else codes.dictionary_encode()
        if not codes.dictionary.equals(self._last[0]):
            numbers = [self.number(code or "") for code in codes.dictionary.to_pylist()]
            self._last = codes.dictionary, np.array([*numbers, NO_CODE], np.int32)
        numbers_by_index = self._last[1]
        if table_modality:
            for number in numbers_by_index.tolist():
                self._suggest(number, table_modality)
        indices = codes.indices.cast(pa.int32()).fill_null(-1) if codes.null_count else codes.indices
        return numbers_by_index.take(indices.to_numpy())

    def annotate(self, rows: Iterable[dict]) -> None:
        """Take the description, parent_codes and modality of each code in a source's dictionary."""
        for row in rows:
            number = self.number(row["code"] or "")
            if row.get("description"):
                self._descriptions.setdefault(number, row["description"])
            if row.get("parent_codes"):
                self._parents[number].update(spell(parent) for parent in row["parent_codes"] if parent)
            if (row.get("modality") or "").lower() in MODALITIES:
                self._suggest(number, row["modality"].lower())

    def table(self, timed: set[int], untimed: set[int]) -> pa.Table:
        """codes.parquet, given the numbers that occur with a time and without one."""
        used = sorted(timed | untimed, key=self.codes.__getitem__)
        return pa.table(
            {
                "code": pa.array([self.codes[n] for n in used], pa.string()),
                "description": pa.array([self._description(n) for n in used], pa.string()),
                "parent_codes": pa.array([self._lineage(n) for n in used], pa.list_(pa.string())),
                "modality": pa.array([self._modality(n) if n in timed else None for n in used], pa.string()),
            }
        )

    def _description(self, number: int) -> str | None:
        qualifier, inner = split_qualifier(self.codes[number])
        description = self._descriptions.get(self._numbers.get(inner, -1)) or self._descriptions.get(number)
        return qualified_description(qualifier, description)

    def _suggest(self, number: int, suggestion: str) -> None:
        self._modalities[number] = min(suggestion, self._modalities.get(number, "other"), key=MODALITIES.index)

    def _modality(self, number: int) -> str | None:
        code = self.codes[number]
        if number <= NO_CODE or code.startswith(REGISTRY):
            return None
        inner = self._numbers.get(split_qualifier(code)[1], -1)
        return modality(code) or self._modalities.get(number) or self._modalities.get(inner, "other")

    def _lineage(self, number: int) -> list[str]:
        """A MEDS dataset may list only each code's nearest parents, so theirs are followed too."""
        qualifier, inner = split_qualifier(self.codes[number])
        found: set[str] = set()
        new = {code for each in (number, self._numbers.get(inner, -1)) for code in self._parents.get(each, ())}
        while new:
            found |= new
            new = {code for parent in new for code in self._parents.get(self._numbers.get(parent, -1), ())} - found
        return sorted(qualifier + code for code in found - {self.codes[number], inner, ""})
