"""Turns a source's columns of results and units into the values of events, counting what it does not keep."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from catchfm.sources.account import Tally
from catchfm.sources.events import VALUE_COLUMNS, WORD_COLUMNS
from catchfm.sources.notation import Notation
from catchfm.sources.results import Result, read_result
from catchfm.sources.rows import Rows, Values, blank, is_filled
from catchfm.sources.units import spell_unit

RESULT_COLUMNS = ("numeric_value", "text_value")  # a source may put a number or a category in either

_PLAIN_NUMBERS = {".": r"^-?\d{1,30}(\.\d+)?$", ",": r"^-?\d{1,30}$"}


class Words:
    """Numbers a dataset's units and categories, as a Codebook does its codes. The empty one is 0."""

    def __init__(self) -> None:
        self.numbers = {"": 0}

    def number(self, word: str) -> int:
        return self.numbers.setdefault(word, len(self.numbers))

    def values(self, results: list[Result]) -> Values:
        return {
            "numeric_value": np.array([result.number for result in results], np.float32) + np.float32(0),  # not -0
            "unit": np.array([self.number(result.unit) for result in results], np.int32),
            "text_value": np.array([self.number(result.category) for result in results], np.int32),
        }


@dataclass(frozen=True)
class SortedWords:
    """The words at one moment. Numbered in this order, they keep no trace of the order in which they came."""

    names: pa.Array
    ranks: np.ndarray

    @classmethod
    def of(cls, words: Words) -> "SortedWords":
        names = sorted(words.numbers)
        return cls(pa.array(names, pa.string()), np.argsort([words.numbers[name] for name in names]).astype(np.int32))

    def renumbered(self, rows: Rows) -> Rows:
        words = {name: self.ranks[rows.values[name]] for name in rows.values if name in WORD_COLUMNS}
        return replace(rows, values=rows.values | words)

    def column(self, name: str, values: np.ndarray) -> pa.Array:
        """Renumbered values as a file holds them."""
        column = pa.array(values, mask=~is_filled(values))
        return self.names.take(column).cast(VALUE_COLUMNS[name]) if name in WORD_COLUMNS else column


@dataclass
class ValueReader:
    words: Words
    tally: Tally
    notations: Mapping[str, Notation] = field(default_factory=dict)  # of those RESULT_COLUMNS that are text

    def read(self, columns: Mapping[str, pa.Array]) -> Values:
        """`columns` are some of VALUE_COLUMNS as the source has them. The result has those that hold anything."""
        values: Values = {}
        for name in RESULT_COLUMNS:
            if name in columns and columns[name].null_count < len(columns[name]):
                values = self._merged(values, self._results(columns[name], self.notations.get(name, Notation())))
        if "unit" in columns and "numeric_value" in values:
            written, places = _distinct(columns["unit"])
            units = np.array([self.words.number(spell_unit(unit)) for unit in [*written, ""]], np.int32)[places]
            own = values.get("unit", 0)  # a unit after the number holds over the column's
            values["unit"] = np.where(own, own, units) * is_filled(values["numeric_value"])
        values = {name: values[name] for name in VALUE_COLUMNS if name in values and is_filled(values[name]).any()}
        self.tally.kept += sum(int(is_filled(values[name]).sum()) for name in RESULT_COLUMNS if name in values)
        return values

    def _results(self, cells: pa.Array, notation: Notation) -> Values:
        if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type):
            return self._typed(cells)
        import pyarrow.compute as pc

        from catchfm.sources.lengths import require_short_cells

        encoded = _encoded(cells)
        written = encoded.dictionary.cast(pa.string())
        require_short_cells(written, "A column of results")
        places = _places(encoded)
        counts = np.bincount(places, minlength=len(written) + 1)[:-1]
        self.tally.read += int(counts.sum())
        # Arrow reads the plain numbers, which may all differ. Python reads each of the few others once.
        is_plain = pc.match_substring_regex(written, _PLAIN_NUMBERS[notation.decimal_mark])
        plain = np.flatnonzero(is_plain.to_numpy(zero_copy_only=False))
        others = np.setdiff1d(np.flatnonzero(counts), plain, assume_unique=True)
        results = [_kept(text, notation) for text in written.take(others).to_pylist()]
        for result, count in zip(results, counts[others].tolist(), strict=True):
            if result.lost:
                self.tally.dropped[result.lost] += count
        distinct = {name: blank(name, len(written) + 1) for name in VALUE_COLUMNS}
        distinct["numeric_value"][plain] = written.take(plain).cast(pa.float64()).to_numpy() + 0.0
        for name, column in self.words.values(results).items():
            distinct[name][others] = column
        return {name: column[places] for name, column in distinct.items() if is_filled(column).any()}

    def _typed(self, cells: pa.Array) -> Values:
        numbers = cells.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
        self.tally.read += int(is_filled(numbers).sum())
        self.tally.dropped["infinite"] += int(np.isinf(numbers).sum())
        return {"numeric_value": np.where(np.isfinite(numbers), numbers + np.float32(0), np.float32(np.nan))}

    def _merged(self, first: Values, second: Values) -> Values:
        """Where a row's two columns both hold a number, or both a category, the column meant for it wins."""
        merged = first | second
        for name, winner, loser in (("numeric_value", first, second), ("text_value", second, first)):
            if name in first and name in second:
                wins = is_filled(winner[name])
                self.tally.dropped["beside another of the same row"] += int((wins & is_filled(loser[name])).sum())
                merged[name] = np.where(wins, winner[name], loser[name])
                if name == "numeric_value" and "unit" in merged:
                    merged["unit"] = np.where(wins, winner.get("unit", 0), loser.get("unit", 0)).astype(np.int32)
        return merged


def _kept(text: str, notation: Notation) -> Result:
    result = read_result(text, notation.decimal_mark)
    if result.category and notation.categories is not None and result.category not in notation.categories:
        return Result(lost="of free text or too rare")
    return result


def _encoded(cells: pa.Array) -> pa.DictionaryArray:
    return cells if pa.types.is_dictionary(cells.type) else cells.cast(pa.string()).dictionary_encode()


def _places(encoded: pa.DictionaryArray) -> np.ndarray:
    """Each cell's place in the dictionary. An empty one comes after the last."""
    return encoded.indices.cast(pa.int32()).fill_null(len(encoded.dictionary)).to_numpy()


def _distinct(cells: pa.Array) -> tuple[list[str], np.ndarray]:
    encoded = _encoded(cells)
    return encoded.dictionary.cast(pa.string()).to_pylist(), _places(encoded)
