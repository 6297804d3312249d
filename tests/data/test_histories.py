from dataclasses import dataclass, field

import numpy as np

from catchfm.data.histories import _PER_EVENT, Histories


@dataclass(frozen=True)
class WithMoreFields(Histories):
    doses: np.ndarray | None = field(default=None, metadata=_PER_EVENT)
    region: np.ndarray | None = None


def three_people(**further):
    """As many events as people, so that a field's length cannot tell its kind."""
    return WithMoreFields(
        codes=np.array([7, 8, 9]),
        days_before=np.array([5, 0, 3]),
        lengths=np.array([2, 0, 1]),
        age=np.array([40.0, 50.0, 60.0]),
        sex=np.array([1, 2, 0]),
        **further,
    )


def test_a_new_field_follows_its_events_or_its_samples():
    histories = three_people(doses=np.array([0.7, 0.8, 0.9]), region=np.array([4, 5, 6]))
    for derived, codes, ages in [
        (histories.keep(np.array([False, True, True])), [8, 9], [40, 50, 60]),
        (histories.take(np.array([2, 0, 2])), [9, 7, 8, 9], [60, 40, 60]),
        (histories.isolate(np.array([2, 1]), times=2), [9, 9, 8, 8], [60, 40]),
        (histories.emptied(), [], [40, 50, 60]),
    ]:
        assert (derived.codes.tolist(), derived.age.tolist()) == (codes, ages)
        assert derived.doses.tolist() == [code / 10 for code in codes]
        assert derived.region.tolist() == [age / 10 for age in ages]
        assert derived.lengths.sum() == len(codes)


def test_an_absent_field_stays_absent():
    assert three_people().take(np.array([0])).doses is None
