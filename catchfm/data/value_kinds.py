"""Numbers the kinds of value in the events: each code with each of its units, and with each categorical result."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

COLUMNS = ("numeric_value", "unit", "text_value")
NO_VALUE = 0
_SCHEMA = pa.schema({"code": pa.int32(), "is_numeric": pa.bool_(), "label": pa.string()})

Kind = tuple[int, bool, str]


class ValueKinds:
    """A kind is a code number and a label: a number's unit, which may be empty, or the text of a result."""

    def __init__(self, known: Iterable[Kind] = ()) -> None:
        self.numbers: dict[Kind, int] = {(0, False, ""): NO_VALUE}
        for kind in known:
            self.numbers.setdefault(kind, len(self.numbers))

    @property
    def table(self) -> pa.Table:
        return pa.table(list(zip(*self.numbers, strict=True)), schema=_SCHEMA)

    def read(self, batch: pa.RecordBatch, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's kind and number. `codes` is negative for a row that is not stored. A number hides any text."""
        values = np.full(len(batch), np.nan, np.float32)
        if "numeric_value" in batch.schema.names:
            values = batch["numeric_value"].cast(pa.float32()).to_numpy(zero_copy_only=False)
        is_numeric = np.isfinite(values)
        kinds = np.full(len(batch), NO_VALUE, np.int32)

        units, unit_labels = _labels(batch, "unit")
        rows = np.flatnonzero(is_numeric & (codes >= 0))
        kinds[rows] = self._number(codes[rows], units[rows], unit_labels, is_numeric=True)

        texts, text_labels = _labels(batch, "text_value")
        has_text = np.array([bool(label) for label in text_labels])[texts]
        rows = np.flatnonzero(has_text & ~is_numeric & (codes >= 0))
        kinds[rows] = self._number(codes[rows], texts[rows], text_labels, is_numeric=False)
        return kinds, np.where(is_numeric, values, np.float32("nan"))

    def _number(self, codes: np.ndarray, places: np.ndarray, labels: list[str], is_numeric: bool) -> np.ndarray:
        pairs = pc.dictionary_encode(pa.array((codes.astype(np.int64) << 32) | places))
        kinds = [(pair >> 32, is_numeric, labels[pair & 0xFFFFFFFF]) for pair in pairs.dictionary.to_pylist()]
        for kind in sorted(set(kinds) - self.numbers.keys()):  # whatever the order of the rows
            self.numbers[kind] = len(self.numbers)
        return np.array([self.numbers[kind] for kind in kinds], np.int32)[pairs.indices.to_numpy()]


def _labels(batch: pa.RecordBatch, name: str) -> tuple[np.ndarray, list[str]]:
    """Each row's place in a list of the column's texts, of which the last is empty and stands for null."""
    if name not in batch.schema.names:
        return np.zeros(len(batch), np.int32), [""]
    labels = batch[name].dictionary.to_pylist()
    return batch[name].indices.fill_null(len(labels)).to_numpy(), [*labels, ""]
