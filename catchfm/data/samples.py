"""Samples, and the one cut that decides what a model may see of each."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from catchfm import storage
from catchfm.data.ragged import batches_of, ragged_range
from catchfm.data.shards import NO_DAY, Shards, day_number
from catchfm.data.vocabulary import LEFT_OUT, UNKNOWN, Vocabulary
from catchfm.errors import UserError


@dataclass(frozen=True)
class Histories:
    """All that a plugin is given of a batch of samples: their events, oldest first, one sample after another."""

    codes: np.ndarray  # vocabulary IDs
    days_before: np.ndarray  # 0 is the prediction day
    lengths: np.ndarray  # events in each sample
    age: np.ndarray  # years, or NaN
    sex: np.ndarray  # 0 unknown, 1 female, 2 male

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def sample(self) -> np.ndarray:
        """The sample that each event belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def opens_visit(self) -> np.ndarray:
        """Whether each event is the first of its visit."""
        opens = np.diff(self.days_before, prepend=0) != 0
        opens[(np.cumsum(self.lengths) - self.lengths)[self.lengths > 0]] = True
        return opens

    @cached_property
    def visits(self) -> np.ndarray:
        """The number of visits in each sample."""
        return np.bincount(self.sample[self.opens_visit], minlength=len(self))

    def keep(self, events: np.ndarray) -> Self:
        """The same samples with only the events that this mask marks."""
        lengths = np.bincount(self.sample[events], minlength=len(self))
        return replace(self, codes=self.codes[events], days_before=self.days_before[events], lengths=lengths)

    def take(self, rows: np.ndarray) -> Self:
        """Those samples, which may repeat."""
        events = self.events_of(rows)
        facts = {"lengths": self.lengths[rows], "age": self.age[rows], "sex": self.sex[rows]}
        return replace(self, codes=self.codes[events], days_before=self.days_before[events], **facts)

    def events_of(self, rows: np.ndarray) -> np.ndarray:
        """Where those samples' events lie, one sample after another."""
        return ragged_range((np.cumsum(self.lengths) - self.lengths)[rows], self.lengths[rows])

    def emptied(self) -> Self:
        """The same people with no events."""
        return self.keep(np.zeros(len(self.codes), bool))


@dataclass(frozen=True)
class Samples:
    """Patients at prediction times. Only these columns are in memory: events stay in the shards until they are cut."""

    shards: Shards
    lookup: np.ndarray = field(repr=False)
    patients: np.ndarray = field(repr=False)  # rows of the shards' index
    last_days: np.ndarray = field(repr=False)
    labels: np.ndarray = field(repr=False)
    history_months: int | None  # None reads whole records, for pretraining
    order: np.ndarray | None = field(default=None, repr=False)  # each code number's place in a visit, if mapped

    @classmethod
    def of_rows(cls, rows: pa.Table, shards: Shards, vocabulary: Vocabulary, history_months: int) -> Self:
        """One sample for each row of a cohort, in its order."""
        labelled = "boolean_value" in rows.column_names
        labels = rows["boolean_value"].to_numpy() if labelled else np.zeros(len(rows), bool)
        patients, last_days = shards.locate(rows["subject_id"]), rows["last_day"].cast(pa.int32()).to_numpy()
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
        batches = [order[part] for part in batches_of(self.shards.index["events"][self.patients[order]]) if len(part)]
        batches = batches[len(batches) * share // shares : len(batches) * (share + 1) // shares]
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
        patients, last_days = self.patients[rows], self.last_days[rows].astype(np.int64)
        # Days are made to rise across all the records, so that one search finds every window.
        timeline = np.repeat(np.arange(len(distinct)) << 33, self.shards.index["events"][distinct]) + events[:, 0]
        if self.order is not None:
            # A mapped visit's codes come in the order that they would have if the source had written them so.
            visit = np.cumsum(np.diff(timeline, prepend=0) != 0)
            events = events.take(np.argsort(visit << 32 | self.order.take(events[:, 1]), kind="stable"), axis=0)
        opening = NO_DAY if self.history_months is None else _months_before(last_days, self.history_months)
        starts, ends = (np.searchsorted(timeline, (record << 33) + day, "right") for day in (opening, last_days))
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

    def thinned(self, negatives_per_case: float | None, random: np.random.Generator) -> np.ndarray:
        """The rows of every case, and of a random draw of the others."""
        cases, others = np.flatnonzero(self.labels), np.flatnonzero(~self.labels)
        if negatives_per_case is not None and (wanted := max(1, round(negatives_per_case * len(cases)))) < len(others):
            others = random.choice(others, wanted, replace=False)
        return np.sort(np.r_[cases, others])

    def count_codes(self) -> dict[str, int]:
        """The events that a model is given, and how many of them have a code that it does not know."""
        return self._count_codes()[0]

    def require_known_codes(self) -> dict[str, int]:
        """The same counts, unless the average history is mostly unknown. One huge record cannot decide that."""
        counts, share = self._count_codes()
        if not share <= 0.5:
            found = "Every event is of a modality"
            if counts["events"]:
                found = f"{counts['unknown']:,} of the {counts['events']:,} events have codes"
            raise UserError(
                f"{found} that the model never saw. Use a model trained on these coding systems, "
                "or map them with `catchfm map_codes`."
            )
        return counts

    def _count_codes(self) -> tuple[dict[str, int], float]:
        totals = np.zeros(4)
        for _, batch in self.stream():
            owners = batch.sample[batch.codes == UNKNOWN]
            shares = (1 / batch.lengths[owners]).sum()
            totals += np.array([len(batch.codes), len(owners), shares, np.count_nonzero(batch.lengths)])
        events, unknown, shares, histories = totals.tolist()
        return {"events": int(events), "unknown": int(unknown)}, round(shares / histories, 9) if histories else np.nan


def _months_before(days: np.ndarray, months: int) -> np.ndarray:
    """Calendar months, where 31 March less one month is the last day of February."""
    dates = days.astype("datetime64[D]")
    month = dates.astype("datetime64[M]")
    first, following = ((month + np.timedelta64(ahead - months, "M")).astype("datetime64[D]") for ahead in (0, 1))
    last = following - np.timedelta64(1, "D")
    return np.minimum(first + (dates - month.astype("datetime64[D]")), last).astype(np.int64)
