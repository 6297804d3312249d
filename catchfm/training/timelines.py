"""Records as visits, with the days on which each record is read. A patient's several samples become one record."""

from typing import Any, NamedTuple

import numpy as np

from catchfm.data.ragged import ragged_range, run_starts
from catchfm.data.samples import Histories
from catchfm.training.outcomes import Reads

_MAX_READS = 32  # of one record when scoring, as the work grows with their square


class Timelines(NamedTuple):
    """numpy arrays from a view, and tensors once in a model. A slot is a place in the flattened `slot_days`."""

    codes: Any  # (events,): with the band of any value
    values: Any  # (events,): normal scores, 1 for an attribute's category, or 0
    has_value: Any  # (events,)
    novelty: Any  # (events,): 1 / n for the nth time that the record has this code
    visit_starts: Any  # (visits,): each one's first event
    is_visit: Any  # (visits,): 0 for a day of attributes alone
    visit_slots: Any  # (visits,): the first read that sees it
    visit_days: Any  # (visits,): how long before that read it is
    slot_days: Any  # (records, the most reads of one): how long before the record's end each read is
    read_slots: Any  # (reads,), as are the rest
    age: Any
    sex: Any


def is_category(histories: Histories) -> np.ndarray:
    """Each category of an attribute is read as a measurement of its own, as it shares no visit with other codes."""
    return histories.is_attribute & np.isnan(histories.values)


def age_in_days(histories: Histories) -> np.ndarray:
    """Whole numbers or NaN, which are the same from whatever day they are reckoned."""
    return np.round(histories.age.astype(np.float64) * 365.25)


def is_read(records: Histories, reads: Reads) -> np.ndarray:
    """Whether each event comes by its record's last read."""
    last_reads = np.searchsorted(reads.sample, np.arange(len(records)), "right") - 1
    return records.days_before >= reads.days_before[last_reads][records.sample]


def timelines(records: Histories, reads: Reads) -> Timelines:
    """Every record must have a read. Events after its last one are dropped."""
    counts = np.bincount(reads.sample, minlength=len(records))
    most = int(counts.max(initial=1))
    read_slots = reads.sample * most + ragged_range(np.zeros_like(counts), counts)
    slot_days = np.zeros(len(records) * most, np.float32)
    slot_days[read_slots] = reads.days_before

    seen = is_read(records, reads)
    if not seen.all():
        records = records.keep(seen)
    # A day that has only attributes is read as a visit is, and is not counted as one.
    event_times = (records.sample << 32) - records.days_before  # with its record in the high bits, time always rises
    visit_starts = np.flatnonzero(np.diff(event_times, prepend=event_times[:1] - 1))
    visits_so_far = np.r_[0, np.cumsum(records.opens_visit)]
    days_before = records.days_before[visit_starts]
    first_read = np.searchsorted((reads.sample << 32) - reads.days_before, event_times[visit_starts])
    values = np.where(is_category(records), np.float32(1), records.values)
    return Timelines(
        codes=records.tokens.astype(np.int64),
        values=np.nan_to_num(values),
        has_value=np.isfinite(values).astype(np.float32),
        novelty=_novelty(records),
        visit_starts=visit_starts,
        is_visit=np.diff(visits_so_far[np.r_[visit_starts, -1]]).astype(np.float32),
        visit_slots=read_slots[first_read],
        visit_days=(days_before - reads.days_before[first_read]).astype(np.float32),
        slot_days=slot_days.reshape(len(records), most),
        read_slots=read_slots,
        age=((age_in_days(records)[reads.sample] - reads.days_before) / 365.25).astype(np.float32),
        sex=records.sex[reads.sample].astype(np.int64),
    )


def _novelty(records: Histories) -> np.ndarray:
    keys = (records.sample << 32) | records.codes.astype(np.uint32)  # attribution tags a code in higher bits
    order = np.argsort(keys, kind="stable")
    counts = np.diff(run_starts(keys[order]), append=len(keys))
    novelty = np.empty(len(keys), np.float32)
    novelty[order] = 1 / ragged_range(np.ones_like(counts), counts)
    return novelty


def joined(histories: Histories) -> tuple[Histories, Reads]:
    """One read for each sample. A sample that is the next one cut short is read from that one's record."""
    joins_next, days_to_next = _cut_from_next(histories)
    joins_next[_MAX_READS - 1 :: _MAX_READS] = False
    last_samples = np.flatnonzero(~joins_next)
    record = np.searchsorted(last_samples, np.arange(len(histories)))
    clock = np.cumsum(days_to_next) - days_to_next
    records = histories.take(last_samples) if joins_next.any() else histories
    return records, Reads(record, clock[last_samples][record] - clock)


def _cut_from_next(histories: Histories) -> tuple[np.ndarray, np.ndarray]:
    """Whether each sample's age, sex and events are just the next one's of some days earlier, and those days."""
    lengths = histories.lengths
    starts = histories.starts
    days = histories.days_before
    pairs = np.flatnonzero((lengths[:-1] > 0) & (lengths[:-1] <= lengths[1:]))
    shift = days[starts[pairs + 1]].astype(np.int64) - days[starts[pairs]]
    after_the_cut = np.minimum(starts[pairs + 1] + lengths[pairs], len(days) - 1)
    has_no_more = (lengths[pairs] == lengths[pairs + 1]) | (days[after_the_cut] < shift)
    age = age_in_days(histories)
    is_as_old = (age[pairs] + shift == age[pairs + 1]) | (np.isnan(age[pairs]) & np.isnan(age[pairs + 1]))
    possible = (shift >= 0) & has_no_more & is_as_old & (histories.sex[pairs] == histories.sex[pairs + 1])
    pairs = pairs[possible]
    shift = shift[possible]

    own = histories.events_of(pairs)
    pair = np.repeat(np.arange(len(pairs)), lengths[pairs])
    other = own + lengths[pairs][pair]
    value_bits = histories.values.view(np.int32)  # in which NaN equals NaN
    differs = (
        (histories.tokens[own] != histories.tokens[other])
        | (days[own] + shift[pair] != days[other])
        | (value_bits[own] != value_bits[other])
    )
    joins_next = np.zeros(len(histories), bool)
    joins_next[pairs] = True
    joins_next[pairs[pair[differs]]] = False
    days_to_next = np.zeros(len(histories), np.int64)
    days_to_next[pairs] = shift
    return joins_next, days_to_next
