"""How a model reads values: numbers as normal scores in bands, and categorical results as they are.

Each band of a (code, unit), and each categorical result of a code, is a row of the vocabulary, and is called a result.
"""

import json
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

NO_RESULT = 0
UNREAD = -1  # a unit or a categorical result that the model never met, of a code whose values it reads
BANDS = ("very low", "low", "a little low", "typical", "a little high", "high", "very high")
_BAND_EDGES = np.array([-1.65, -1, -0.35, 0.35, 1, 1.65])


@dataclass(frozen=True)
class Scale:
    """Normal scores of one test in one unit. They are interpolated between the quantiles, and level beyond them."""

    code: int  # vocabulary ID
    unit: str
    first_result: int  # that of the lowest band, which the others follow
    quantiles: list[float]
    scores: list[float]


@dataclass(frozen=True)
class Category:
    code: int
    text: str
    result: int


def band_of(scores: np.ndarray) -> np.ndarray:
    return np.searchsorted(_BAND_EDGES, scores)


@dataclass(frozen=True)
class KnownValues:
    scales: list[Scale] = field(default_factory=list)
    categories: list[Category] = field(default_factory=list)

    @classmethod
    def from_json(cls, text: bytes | str) -> Self:
        parts = json.loads(text)
        return cls([Scale(**each) for each in parts["scales"]], [Category(**each) for each in parts["categories"]])

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @cached_property
    def results(self) -> dict[tuple[int, bool, str], int]:
        """The result of each (code, is_numeric, unit or text). A unit has that of its lowest band."""
        numeric = {(scale.code, True, scale.unit): scale.first_result for scale in self.scales}
        return numeric | {(each.code, False, each.text): each.result for each in self.categories}

    def scale_of(self, results: np.ndarray) -> np.ndarray:
        """The place in `scales` of each of these results, which must be bands."""
        return np.searchsorted(self._first_results, results, "right") - 1

    def scores(self, scales: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The normal score of each value, on the scale in that place."""
        quantiles, scores = self._knots
        values = np.clip(values, quantiles[scales, 0], quantiles[scales, -1])
        above = np.maximum((quantiles[scales] < values[:, None]).sum(1), 1)
        low = scales, above - 1
        high = scales, above
        share = (values - quantiles[low]) / (quantiles[high] - quantiles[low])
        return (scores[low] + share * (scores[high] - scores[low])).astype(np.float32)

    @cached_property
    def _first_results(self) -> np.ndarray:
        return np.array([scale.first_result for scale in self.scales])

    @cached_property
    def _knots(self) -> np.ndarray:
        """(2, scales, knots): quantiles and scores. A short scale repeats its last knot."""
        width = max(len(scale.scores) for scale in self.scales)
        knots = np.empty((2, len(self.scales), width))
        for place, scale in enumerate(self.scales):
            own = np.array([scale.quantiles, scale.scores])
            knots[:, place] = own.take(range(width), axis=1, mode="clip")
        return knots


@dataclass(frozen=True)
class ValueReader:
    """Reads one dataset's values as one model knows them."""

    known: KnownValues
    result_of_kind: np.ndarray

    @classmethod
    def of(cls, known: KnownValues, kinds: pa.Table, lookup: np.ndarray) -> Self:
        """`kinds` are the shards', and `lookup` has the vocabulary ID of each of their code numbers."""
        valued = {code for code, _, _ in known.results}
        results = [
            known.results.get(kind, UNREAD) if kind[0] in valued else NO_RESULT for kind in kinds_as_read(kinds, lookup)
        ]
        return cls(known, np.array([NO_RESULT, *results], np.int32))

    def __call__(self, kinds: np.ndarray, raw_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each event's result and normal score."""
        results = self.result_of_kind.take(kinds)
        values = np.full(len(kinds), np.nan, np.float32)
        scaled = np.flatnonzero((results > 0) & ~np.isnan(raw_values))
        if len(scaled):
            values[scaled] = self.known.scores(self.known.scale_of(results[scaled]), raw_values[scaled])
            results[scaled] += band_of(values[scaled]).astype(np.int32)
        return results, values


def kinds_as_read(kinds: pa.Table, lookup: np.ndarray) -> list[tuple[int, bool, str]]:
    """(vocabulary ID, is_numeric, unit or text) for each kind from 1 on, as kind 0 is no value."""
    kinds = kinds.slice(1)
    codes = lookup[kinds["code"].to_numpy()].tolist()
    return list(zip(codes, kinds["is_numeric"].to_pylist(), kinds["label"].to_pylist(), strict=True))
