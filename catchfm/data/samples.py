"""Samples, and the one cut that decides what a model may see of each."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, Self

import numpy as np
import pyarrow as pa

from catchfm.base import digests
from catchfm.data.histories import Histories
from catchfm.data.input_counts import InputCounts
from catchfm.data.ragged import batches_of, ragged_range, run_starts
from catchfm.data.shards import CODE, DAY, KIND, NO_DAY, VALUE, Shards, day_number
from catchfm.data.values import ValueReader
from catchfm.data.vocabulary import LEFT_OUT, Vocabulary

__all__ = ["Histories", "Samples"]


@dataclass(frozen=True)
class Samples:
    """Patients at prediction times. Only these columns are in memory: events stay in the shards until they are cut."""

    shards: Shards
    lookup: np.ndarray = field(repr=False)  # each code number's vocabulary ID
    patients: np.ndarray = field(repr=False)  # rows of the shards' index
    last_days: np.ndarray = field(repr=False)  # the last that a model may see, in days since 1970
    labels: np.ndarray = field(repr=False)
    weights: np.ndarray = field(repr=False)  # for censoring, and 0 where the label is not known
    history_months: int | None  # None reads whole records, for pretraining
    order: np.ndarray | None = field(repr=False)  # each code number's place in a visit, if mapped
    is_lasting: np.ndarray = field(repr=False)  # for each vocabulary ID
    value_reader: ValueReader | None = field(repr=False)  # if the shards have values

    @classmethod
    def of_rows(cls, rows: pa.Table, shards: Shards, vocabulary: Vocabulary, history_months: int) -> Self:
        """One sample for each row of a cohort, in its order."""
        labelled = "boolean_value" in rows.column_names
        labels = rows["boolean_value"].to_numpy() if labelled else np.zeros(len(rows), bool)
        patients = shards.locate(rows["subject_id"])
        last_days = rows["last_day"].cast(pa.int32()).to_numpy()
        weights = rows["weight"].to_numpy() if "weight" in rows.column_names else np.ones(len(rows))
        return cls(
            shards=shards,
            patients=patients,
            last_days=last_days,
            labels=labels,
            weights=weights.astype(np.float32),
            **_reading(shards, vocabulary, history_months),
        )

    @classmethod
    def whole_records(cls, patients: np.ndarray, shards: Shards, vocabulary: Vocabulary, end: date | None) -> Self:
        """One sample for each patient who has records, at their last visit or at the end of the data."""
        patients = patients[shards.index["last_day"][patients] != NO_DAY]
        last_days = np.minimum(shards.index["last_day"][patients], day_number(end))
        return cls(
            shards=shards,
            patients=patients,
            last_days=last_days,
            labels=np.zeros(len(patients), bool),
            weights=np.ones(len(patients), np.float32),
            **_reading(shards, vocabulary, None),
        )

    def __len__(self) -> int:
        return len(self.patients)

    def __getitem__(self, rows: np.ndarray) -> Self:
        columns = "patients", "last_days", "labels", "weights"
        return replace(self, **{name: getattr(self, name)[rows] for name in columns})

    @property
    def key(self) -> object:
        """Names these samples' histories in a cache."""
        return (
            self.shards.path.name,
            self.history_months,
            digests.array_digest(self.lookup, self.patients, self.last_days),
            self.order is None or digests.array_digest(self.order),
            digests.array_digest(self.is_lasting),
            self.value_reader and digests.digest(self.value_reader.known.to_json()),
        )

    def cut(self, rows: np.ndarray) -> Histories:
        """The events in (t - history, t], the attributes up to t, age at t and sex, for those samples."""
        distinct, record = self._distinct_patients(rows)
        return self._cut(rows, distinct, record, self.shards.read(distinct))

    def stream(self, share: int = 0, shares: int = 1) -> Iterator[tuple[np.ndarray, Histories]]:
        """Rows and their histories, in one pass through the shards and in batches of bounded size.

        Readers may each take one of `shares` stretches of the pass. The batches do not depend on their number.
        """
        order = self.shards.storage_order(self.patients)
        event_counts = self.shards.index["events"][self.patients[order]]
        batches = [order[part] for part in batches_of(event_counts) if len(part)]
        first = len(batches) * share // shares
        end = len(batches) * (share + 1) // shares
        batches = batches[first:end]
        patients = [self._distinct_patients(rows) for rows in batches]
        records = self.shards.stream([distinct for distinct, _ in patients])
        for rows, (distinct, record), events in zip(batches, patients, records, strict=True):
            yield rows, self._cut(rows, distinct, record, events)

    def _distinct_patients(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These samples' patients in the order of storage, and each sample's place among them."""
        patients = self.patients[rows]
        _, first, record = np.unique(self.shards.index["place"][patients], return_index=True, return_inverse=True)
        return patients[first], record

    def _cut(self, rows: np.ndarray, distinct: np.ndarray, record: np.ndarray, events: np.ndarray) -> Histories:
        """`events` holds the `distinct` patients' whole records.

        `record` says which of those records each of `rows` is cut from.
        """
        patients = self.patients[rows]
        last_days = self.last_days[rows].astype(np.int64)
        # With its record's number in the high bits, a day rises across all records, so one search finds every window.
        timeline = np.repeat(np.arange(len(distinct)) << 33, self.shards.index["events"][distinct]) + events[:, DAY]
        if self.order is not None:
            # A mapped visit's codes come in the order that they would have if the source had written them so.
            visit = np.cumsum(np.diff(timeline, prepend=0) != 0)
            sort_key = (visit << 32) | self.order.take(events[:, CODE])
            events = events.take(np.argsort(sort_key, kind="stable"), axis=0)
        day_before_window = NO_DAY if self.history_months is None else _months_before(last_days, self.history_months)
        starts = np.searchsorted(timeline, (record << 33) + day_before_window, "right")
        ends = np.searchsorted(timeline, (record << 33) + last_days, "right")
        lengths = ends - starts
        picked = ragged_range(starts, lengths)
        has_attributes = self.shards.is_attribute.any()
        if has_attributes:
            # Those from before the window still hold.
            attributes = np.flatnonzero(self.shards.is_attribute.take(events[:, CODE]))
            first = np.searchsorted(timeline[attributes], (record << 33) + NO_DAY)
            earlier = np.searchsorted(attributes, starts) - first
            places = np.repeat(np.cumsum(lengths) - lengths, earlier)
            picked = np.insert(picked, places, attributes[ragged_range(first, earlier)])
            lengths += earlier
        inside = events.take(picked, axis=0)

        people = self.shards.index[patients]
        histories = Histories(
            days_before=np.repeat(last_days.astype(np.int32), lengths) - inside[:, DAY],
            lengths=lengths,
            age=np.where(people["birth_day"] == NO_DAY, np.nan, (last_days - people["birth_day"]) / 365.25),
            sex=people["sex"].copy(),
            **self._read(inside),
        )
        used = histories.codes != LEFT_OUT
        if not used.all():
            histories = histories.keep(used)
        return _attributes_from_first_visit(histories) if has_attributes else histories

    def _read(self, events: np.ndarray) -> dict[str, np.ndarray]:
        """The fields of Histories that say what these rows of records hold."""
        codes = self.lookup.take(events[:, CODE])
        if not self.value_reader:
            return {"codes": codes, "facts": codes * self.is_lasting.take(codes)}
        raw_values = events[:, VALUE].copy().view(np.float32)
        results, values = self.value_reader(events[:, KIND], raw_values)
        return {
            "codes": codes,
            "values": values,
            "raw_values": raw_values,
            "results": results,
            "is_attribute": self.shards.is_attribute.take(events[:, CODE]),
            "facts": codes * self.is_lasting.take(np.where(results > 0, results, codes)),
        }

    def batches(self) -> Iterator[Histories]:
        """Every sample's history, in the samples' own order and in batches of bounded size."""
        return map(self.cut, batches_of(self.shards.index["events"][self.patients]))

    def downsample_negatives(self, negatives_per_case: float | None, rng: np.random.Generator) -> np.ndarray:
        """The rows of every case, and of a random draw of the others. None has a weight of 0."""
        cases = np.flatnonzero(self.labels & (self.weights > 0))
        negatives = np.flatnonzero(~self.labels & (self.weights > 0))
        if negatives_per_case is not None:
            wanted = max(1, round(negatives_per_case * len(cases)))
            if wanted < len(negatives):
                negatives = rng.choice(negatives, wanted, replace=False)
        return np.sort(np.r_[cases, negatives])

    def count_input(self) -> InputCounts:
        return InputCounts.total(InputCounts.of(histories) for _, histories in self.stream())

    def require_known_codes(self) -> dict[str, int]:
        return self.count_input().require_known_codes()

    def partitions(self) -> list[np.ndarray]:
        """The rows of each partition of the shards that has any."""
        numbers = self.shards.partition_of(self.patients)
        order = np.argsort(numbers, kind="stable")
        return np.split(order, run_starts(numbers[order])[1:])


def _reading(shards: Shards, vocabulary: Vocabulary, history_months: int | None) -> dict[str, Any]:
    """The fields of Samples that say how this vocabulary reads these shards."""
    lookup, order = vocabulary.lookup_and_order(shards)
    value_reader = None if shards.kinds is None else ValueReader.of(vocabulary.values, shards.kinds, lookup)
    return {
        "lookup": lookup,
        "order": order,
        "history_months": history_months,
        "is_lasting": vocabulary.lasting(history_months),
        "value_reader": value_reader,
    }


def _attributes_from_first_visit(histories: Histories) -> Histories:
    """The same, with no attribute older than its sample's first visit."""
    oldest = np.zeros(len(histories), np.int32)
    np.maximum.at(oldest, histories.sample, histories.days_before * ~histories.is_attribute)
    return replace(histories, days_before=np.minimum(histories.days_before, oldest[histories.sample]))


def _months_before(days: np.ndarray, months: int) -> np.ndarray:
    """Calendar months, where 31 March less one month is the last day of February."""
    dates = days.astype("datetime64[D]")
    month = dates.astype("datetime64[M]")
    days_into_month = dates - month.astype("datetime64[D]")
    earlier_month = month - np.timedelta64(months, "M")
    first = earlier_month.astype("datetime64[D]")
    last = (earlier_month + np.timedelta64(1, "M")).astype("datetime64[D]") - np.timedelta64(1, "D")
    return np.minimum(first + days_into_month, last).astype(np.int64)
