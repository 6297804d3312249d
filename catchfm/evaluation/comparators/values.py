"""Reads the values that a comparator is made of, and finds the one that held at each prediction time."""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catchfm.errors import UserError
from catchfm.sources.results import decimal_marks, read_result

_ANSWERS = {"yes": 1.0, "y": 1.0, "t": 1.0, "no": 0.0, "n": 0.0, "f": 0.0}


class Values(NamedTuple):
    """Each is a number, a category in lower case, or neither."""

    numbers: np.ndarray
    categories: pa.Array

    @classmethod
    def read(cls, text: pa.ChunkedArray) -> Self:
        """The column's commoner decimal mark settles a number such as 1,250."""
        with suppress(pa.ArrowInvalid):
            numbers = text.cast(pa.float64()).to_numpy()
            return cls(np.where(np.isfinite(numbers), numbers, np.nan), pa.nulls(len(text), pa.string()))
        encoded = text.combine_chunks().fill_null("").dictionary_encode()
        distinct = encoded.dictionary.to_pylist()
        marks = Counter(map(decimal_marks, distinct))
        results = [read_result(value, "," if marks[","] > marks["."] else ".") for value in distinct]
        numbers = np.array([result.number for result in results], np.float64)
        categories = pa.array([result.category or None for result in results], pa.string())
        return cls(numbers[encoded.indices.to_numpy()], categories.take(encoded.indices))

    @property
    def is_known(self) -> np.ndarray:
        return ~np.isnan(self.numbers) | self.categories.is_valid().to_numpy(zero_copy_only=False)

    def take(self, places: np.ndarray) -> Self:
        """A place of -1 gives neither."""
        categories = self.categories.take(pa.array(places, mask=places < 0))
        return type(self)(np.append(self.numbers, np.nan)[places], categories)

    def as_scores(self, where: str) -> np.ndarray:
        """The numbers, with 1 for yes and 0 for no."""
        answers = pc.index_in(self.categories, pa.array(list(_ANSWERS)))
        if unread := answers.null_count - self.categories.null_count:
            raise UserError(f"{where} has {unread:,} values that are neither numbers nor yes or no: correct them.")
        given = pa.array(list(_ANSWERS.values())).take(answers).to_numpy(zero_copy_only=False)
        return np.where(np.isnan(given), self.numbers, given)


def microseconds(times: pa.ChunkedArray) -> np.ndarray:
    """Since 1970. What has no time comes before everything."""
    return times.cast(pa.timestamp("us")).cast(pa.int64()).fill_null(np.iinfo(np.int64).min).to_numpy()


def known_until(rows: pa.Table) -> np.ndarray:
    """The last microsecond that counts for each cohort row: t, or the end of the last day that a model may see."""
    day = np.timedelta64(1, "D") // np.timedelta64(1, "us")
    return np.maximum(microseconds(rows["prediction_time"]), microseconds(rows["last_day"]) + day - 1)


def latest(people: np.ndarray, times: np.ndarray, asked: np.ndarray, until: np.ndarray) -> np.ndarray:
    """For each person who is `asked` about, the place of their latest entry up to that time, or -1."""
    everyone = np.concatenate([people, asked])
    order = np.lexsort((np.concatenate([times, until]), everyone))  # stable, so an entry at that very time counts
    is_entry = order < len(people)
    before = order[np.maximum.accumulate(np.where(is_entry, np.arange(len(order)), 0))]
    is_own = (before < len(people)) & (everyone[before] == everyone[order])
    places = np.empty(len(asked), np.int64)
    places[order[~is_entry] - len(people)] = np.where(is_own, before, -1)[~is_entry]
    return places
