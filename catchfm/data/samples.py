"""Samples, and the one cut that decides what a model may see of each."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from datetime import date
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from catchfm.base import storage
from catchfm.data.ragged import batches_of, ragged_range
from catchfm.data.shards import NO_DAY, Shards, day_number
from catchfm.data.vocabulary import LEFT_OUT, UNKNOWN, Vocabulary
from catchfm.errors import UserError

# Marks a field of Histories that has a value for each event. The others have one for each sample.
_PER_EVENT = {"per_event": True}


@dataclass(frozen=True)
class Histories:
    """All that a plugin is given of a batch of samples: their events, oldest first, one sample after another.

    Derive one from another by these methods, which carry every field along.
    """

    codes: np.ndarray = field(metadata=_PER_EVENT)  # vocabulary IDs
    days_before: np.ndarray = field(metadata=_PER_EVENT)  # 0 is the prediction day
    lengths: np.ndarray  # events in each sample
    age: np.ndarray  # years, or NaN
    sex: np.ndarray  # 0 unknown, 1 female, 2 male

    @classmethod
    def made_up(cls, codes: np.ndarray, days_before: np.ndarray, *, age: float, sex: int) -> Self:
        """People who differ only in their codes. `codes` is (samples, events), and `days_before` is (events,)."""
        samples, events = codes.shape
        return cls(
            codes=codes.ravel(),
            days_before=np.tile(days_before, samples),
            lengths=np.full(samples, events),
            age=np.full(samples, age),
            sex=np.full(samples, sex),
        )

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def sample(self) -> np.ndarray:
        """The sample that each event belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each sample's events start."""
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def opens_visit(self) -> np.ndarray:
        """Whether each event is the first of its visit."""
        opens = np.diff(self.days_before, prepend=0) != 0
        opens[self.starts[self.lengths > 0]] = True
        return opens

    @cached_property
    def visits(self) -> np.ndarray:
        """The number of visits in each sample."""
        return np.bincount(self.sample[self.opens_visit], minlength=len(self))

    @property
    def later_visits(self) -> np.ndarray:
        """For each event, how many of its sample's visits come after its own."""
        return np.cumsum(self.visits)[self.sample] - np.cumsum(self.opens_visit)

    def keep(self, events: np.ndarray) -> Self:
        """The same samples with only the events that this mask marks."""
        lengths = np.bincount(self.sample[events], minlength=len(self))
        return self._select(events, slice(None), lengths)

    def take(self, rows: np.ndarray) -> Self:
        """Those samples, which may repeat."""
        return self._select(self.events_of(rows), rows, self.lengths[rows])

    def isolate(self, events: np.ndarray, times: int = 1) -> Self:
        """A sample for each of those events: its own person, with only that event, so many times on its day."""
        return self._select(np.repeat(events, times), self.sample[events], np.full(len(events), times))

    def emptied(self) -> Self:
        """The same people with no events."""
        return self.keep(np.zeros(len(self.codes), bool))

    def events_of(self, rows: np.ndarray) -> np.ndarray:
        """Where those samples' events lie, one sample after another."""
        return ragged_range(self.starts[rows], self.lengths[rows])

    def _select(self, events: np.ndarray, rows: np.ndarray | slice, lengths: np.ndarray) -> Self:
        selected = {"lengths": lengths}
        for each in fields(self):
            values = getattr(self, each.name)
            if each.name != "lengths" and values is not None:
                selected[each.name] = values[events if each.metadata.get("per_event") else rows]
        return replace(self, **selected)


@dataclass(frozen=True)
class Samples:
    """Patients at prediction times. Only these columns are in memory: events stay in the shards until they are cut."""

    shards: Shards
    lookup: np.ndarray = field(repr=False)  # each code number's vocabulary ID
    patients: np.ndarray = field(repr=False)  # rows of the shards' index
    last_days: np.ndarray = field(repr=False)  # the last that a model may see, in days since 1970
    labels: np.ndarray = field(repr=False)
    history_months: int | None  # None reads whole records, for pretraining
    order: np.ndarray | None = field(default=None, repr=False)  # each code number's place in a visit, if mapped

    @classmethod
    def of_rows(cls, rows: pa.Table, shards: Shards, vocabulary: Vocabulary, history_months: int) -> Self:
        """One sample for each row of a cohort, in its order."""
        labelled = "boolean_value" in rows.column_names
        labels = rows["boolean_value"].to_numpy() if labelled else np.zeros(len(rows), bool)
        patients = shards.locate(rows["subject_id"])
        last_days = rows["last_day"].cast(pa.int32()).to_numpy()
        lookup, order = vocabulary.lookup_and_order(shards)
        return cls(shards, lookup, patients, last_days, labels, history_months, order)

    @classmethod
    def whole_records(cls, patients: np.ndarray, shards: Shards, vocabulary: Vocabulary, end: date | None) -> Self:
        """One sample for each patient who has records, at their last visit or at the end of the data."""
        patients = patients[shards.index["events"][patients] > 0]
        last_days = np.minimum(shards.index["last_day"][patients], day_number(end))
        lookup, order = vocabulary.lookup_and_order(shards)
        return cls(shards, lookup, patients, last_days, np.zeros(len(patients), bool), None, order)

    def __len__(self) -> int:
        return len(self.patients)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(self, patients=self.patients[rows], last_days=self.last_days[rows], labels=self.labels[rows])

    @property
    def key(self) -> object:
        """Names these samples' histories in a cache."""
        return (
            self.shards.path.name,
            self.history_months,
            storage.array_digest(self.lookup, self.patients, self.last_days),
            self.order is None or storage.array_digest(self.order),
        )

    def cut(self, rows: np.ndarray) -> Histories:
        """The events in (t - history, t], age at t and sex, for those samples."""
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
        """`events` is (events, 2), the days and code numbers of the `distinct` patients' whole records.

        `record` says which of those records each of `rows` is cut from.
        """
        patients = self.patients[rows]
        last_days = self.last_days[rows].astype(np.int64)
        # With its record's number in the high bits, a day rises across all records, so one search finds every window.
        timeline = np.repeat(np.arange(len(distinct)) << 33, self.shards.index["events"][distinct]) + events[:, 0]
        if self.order is not None:
            # A mapped visit's codes come in the order that they would have if the source had written them so.
            visit = np.cumsum(np.diff(timeline, prepend=0) != 0)
            sort_key = (visit << 32) | self.order.take(events[:, 1])
            events = events.take(np.argsort(sort_key, kind="stable"), axis=0)
        day_before_window = NO_DAY if self.history_months is None else _months_before(last_days, self.history_months)
        starts = np.searchsorted(timeline, (record << 33) + day_before_window, "right")
        ends = np.searchsorted(timeline, (record << 33) + last_days, "right")
        inside = events.take(ragged_range(starts, ends - starts), axis=0)

        people = self.shards.index[patients]
        histories = Histories(
            codes=self.lookup.take(inside[:, 1]),
            days_before=np.repeat(last_days.astype(np.int32), ends - starts) - inside[:, 0],
            lengths=ends - starts,
            age=np.where(people["birth_day"] == NO_DAY, np.nan, (last_days - people["birth_day"]) / 365.25),
            sex=people["sex"].copy(),
        )
        used = histories.codes != LEFT_OUT
        return histories if used.all() else histories.keep(used)

    def batches(self) -> Iterator[Histories]:
        """Every sample's history, in the samples' own order and in batches of bounded size."""
        return map(self.cut, batches_of(self.shards.index["events"][self.patients]))

    def downsample_negatives(self, negatives_per_case: float | None, rng: np.random.Generator) -> np.ndarray:
        """The rows of every case, and of a random draw of the others."""
        cases = np.flatnonzero(self.labels)
        negatives = np.flatnonzero(~self.labels)
        if negatives_per_case is not None:
            wanted = max(1, round(negatives_per_case * len(cases)))
            if wanted < len(negatives):
                negatives = rng.choice(negatives, wanted, replace=False)
        return np.sort(np.r_[cases, negatives])

    def count_codes(self) -> dict[str, int]:
        """The events that a model is given, and how many of them have a code that it does not know."""
        return self._count_codes()[0]

    def require_known_codes(self) -> dict[str, int]:
        """The same counts, unless the average history is mostly unknown. One huge record cannot decide that."""
        counts, share = self._count_codes()
        if np.isnan(share) or share > 0.5:
            found = "Every event is of a modality"
            if counts["events"]:
                found = f"{counts['unknown']:,} of the {counts['events']:,} events have codes"
            raise UserError(
                f"{found} that the model never saw. Use a model trained on these coding systems, "
                "or map them with `catchfm map_codes`."
            )
        return counts

    def _count_codes(self) -> tuple[dict[str, int], float]:
        """The counts, and the mean share of a history that is unknown, which is NaN if all are empty."""
        events = unknown = histories = 0
        summed_shares = 0.0
        for _, batch in self.stream():
            sample_of_unknown = batch.sample[batch.codes == UNKNOWN]
            events += len(batch.codes)
            unknown += len(sample_of_unknown)
            histories += int(np.count_nonzero(batch.lengths))
            summed_shares += float((1 / batch.lengths[sample_of_unknown]).sum())
        mean_share = round(summed_shares / histories, 9) if histories else np.nan
        return {"events": events, "unknown": unknown}, mean_share


def _months_before(days: np.ndarray, months: int) -> np.ndarray:
    """Calendar months, where 31 March less one month is the last day of February."""
    dates = days.astype("datetime64[D]")
    month = dates.astype("datetime64[M]")
    days_into_month = dates - month.astype("datetime64[D]")
    earlier_month = month - np.timedelta64(months, "M")
    first = earlier_month.astype("datetime64[D]")
    last = (earlier_month + np.timedelta64(1, "M")).astype("datetime64[D]") - np.timedelta64(1, "D")
    return np.minimum(first + days_into_month, last).astype(np.int64)
