"""What a model is given of a batch of samples."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from catchfm.data.ragged import last_of_each, ragged_range

# Marks a field of Histories that has a value for each event. The others have one for each sample.
_PER_EVENT = {"per_event": True}
_NOT_GIVEN: Any = None


def _optional(blank: np.generic) -> dict[str, Any]:
    """Marks a field for each event, in which all have `blank` unless it is given."""
    return _PER_EVENT | {"blank": blank}


@dataclass(frozen=True)
class Histories:
    """All that a plugin is given of a batch of samples: their events, oldest first, one sample after another.

    An attribute is an event, and no visit. One that is undated, or older than the sample's first visit, has that
    visit's day, or day 0 if there is no visit.

    Derive one from another by these methods, which carry every field along.
    """

    codes: np.ndarray = field(metadata=_PER_EVENT)  # vocabulary IDs
    days_before: np.ndarray = field(metadata=_PER_EVENT)  # 0 is the prediction day
    lengths: np.ndarray  # events in each sample
    age: np.ndarray  # years, or NaN
    sex: np.ndarray  # 0 unknown, 1 female, 2 male
    # The normal score among the training patients' values of that code and unit, and the number as it was recorded.
    values: np.ndarray = field(default=_NOT_GIVEN, metadata=_optional(np.float32("nan")))
    raw_values: np.ndarray = field(default=_NOT_GIVEN, metadata=_optional(np.float32("nan")))
    # If above 0, the vocabulary ID of the code together with its value.
    results: np.ndarray = field(default=_NOT_GIVEN, metadata=_optional(np.int32(0)))
    is_attribute: np.ndarray = field(default=_NOT_GIVEN, metadata=_optional(np.False_))
    # The code again for an attribute, and for any other event whose last repeat outlasts truncation.
    facts: np.ndarray = field(default=_NOT_GIVEN, metadata=_optional(np.int32(0)))

    def __post_init__(self) -> None:
        for each in fields(self):
            if "blank" in each.metadata and getattr(self, each.name) is None:
                object.__setattr__(self, each.name, np.broadcast_to(each.metadata["blank"], len(self.codes)))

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
        if self.has_attributes:
            opens = ~self.is_attribute
            opens[~self.is_attribute] = self.without_attributes.opens_visit
            return opens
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

    @property
    def days_since_visit(self) -> np.ndarray:
        """For each sample, or NaN if it has no visit."""
        records = self.without_attributes
        seen = records.lengths > 0
        days = np.full(len(self), np.nan)
        days[seen] = records.days_before[np.cumsum(records.lengths)[seen] - 1]
        return days

    @property
    def tokens(self) -> np.ndarray:
        """One vocabulary ID for each event: that of its code and value together, or else its code's."""
        return self.codes if _is_blank(self.results) else np.where(self.results > 0, self.results, self.codes)

    @cached_property
    def has_attributes(self) -> bool:
        return not _is_blank(self.is_attribute) and bool(self.is_attribute.any())

    @property
    def without_attributes(self) -> Self:
        return self.keep(~self.is_attribute) if self.has_attributes else self

    @property
    def current_attributes(self) -> np.ndarray:
        """Where each sample's last value of each attribute lies."""
        if not self.has_attributes:
            return np.zeros(0, np.int64)
        return self.last_facts(self.is_attribute)

    def last_facts(self, among: np.ndarray) -> np.ndarray:
        """Where each sample's last event of each fact lies, of the events that this mask marks."""
        events = np.flatnonzero(among & (self.facts > 0))
        return events[last_of_each((self.sample[events] << 32) | self.facts[events])]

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
        selected: dict[str, Any] = {"lengths": lengths}
        for each in fields(self):
            values = getattr(self, each.name)
            if "blank" in each.metadata and _is_blank(values):
                selected[each.name] = None
            elif each.name != "lengths" and values is not None:
                selected[each.name] = values[events if each.metadata.get("per_event") else rows]
        return replace(self, **selected)


def _is_blank(values: np.ndarray) -> bool:
    """Whether an optional field was not given. It then takes no memory, and should take no time."""
    return values.strides == (0,)
