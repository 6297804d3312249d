"""The training patients' values, and the few quantiles of them that a model keeps."""

from collections import defaultdict
from datetime import date
from pathlib import Path
from statistics import NormalDist

import numpy as np

from catchfm.base import digests, entries, storage
from catchfm.data.ragged import ragged_range, run_starts
from catchfm.data.shards import DAY, KIND, VALUE, Shards, day_number
from catchfm.data.value_kinds import NO_VALUE
from catchfm.data.values import kinds_as_read

# A model keeps nothing of a unit, or of a categorical result, that fewer training patients have.
LEAST_FOR_SCALE = 20
LEAST_FOR_CATEGORY = 10
_LEAST_BEYOND_QUANTILE = 5
_MOST_PATIENTS = 20_000  # for each kind of value
_BUFFER = 1 << 22
_NORMAL = NormalDist()
_LEVELS = np.array([_NORMAL.cdf(score) for score in np.arange(-2.5, 3, 0.5)])
_DRAW = np.dtype([("kind", "i4"), ("priority", "u4"), ("value", "f4")])


def patients_values(
    shards: Shards, patients: np.ndarray, lookup: np.ndarray, until: date | None
) -> dict[tuple[int, bool, str], np.ndarray]:
    """One value from each patient, for each (vocabulary ID, is_numeric, unit or text) that they have by that day."""
    if shards.kinds is None:
        return {}

    def draw(folder: Path) -> None:
        storage.write_array(folder / "values.npy", _draw(shards, patients, day_number(until)))

    key = shards.path.name, digests.array_digest(patients), until, digests.code_digest(Path(__file__))
    drawn = np.load(entries.cached(shards.cache, "values", key, draw) / "values.npy")
    kinds = kinds_as_read(shards.kinds, lookup)
    parts = defaultdict(list)
    starts = run_starts(drawn["kind"])
    for kind, values in zip(drawn["kind"][starts], np.split(drawn["value"], starts)[1:], strict=True):
        parts[kinds[kind - 1]].append(values)
    return {kind: np.concatenate(parts[kind]) for kind in sorted(parts)}


def knots(values: np.ndarray) -> tuple[list[float], list[float]]:
    """Rising quantiles and their normal scores, where equal values share their middle rank.

    One made-up knot at each end gives an extreme value up to 1 more, and a wild one no more than that.
    """
    values = np.sort(values).astype(np.float64)
    beyond = np.minimum(_LEVELS, 1 - _LEVELS) * len(values)
    quantiles = np.unique(np.quantile(values, _LEVELS[beyond >= _LEAST_BEYOND_QUANTILE], method="nearest"))
    ranks = (np.searchsorted(values, quantiles) + np.searchsorted(values, quantiles, "right")) / 2
    scores = [_NORMAL.inv_cdf(rank / len(values)) for rank in ranks]

    gaps = np.diff(quantiles) if len(quantiles) > 1 else np.maximum(np.abs(quantiles), 1) / 4
    quantiles = np.r_[quantiles[0] - 4 * gaps[0], quantiles, quantiles[-1] + 4 * gaps[-1]]
    scores = [scores[0] - 1, *scores, scores[-1] + 1]
    return _rounded(quantiles), [round(score, 3) for score in scores]


def _rounded(quantiles: np.ndarray) -> list[float]:
    """To the fewest digits that keep them well apart, so that none gives away a patient's own value."""
    gaps = np.diff(quantiles)
    nearest = np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]])
    digits = -np.floor(np.log10(nearest / 3)).astype(int)
    return list(map(round, quantiles.tolist(), digits.tolist()))


def _draw(shards: Shards, patients: np.ndarray, last_day: int) -> np.ndarray:
    """Each patient's middle value in time, so that a patient with thousands counts as one. Sorted by kind."""
    parts = [np.zeros(0, _DRAW)]
    waiting = 0
    for batch, records in shards.scan(patients):
        people = shards.index[batch]
        patient = np.repeat(np.arange(len(batch)), people["events"])
        events = np.flatnonzero((records[:, KIND] != NO_VALUE) & (records[:, DAY] <= last_day))
        keys = (patient[events] << 32) | records[events, KIND]
        order = np.argsort(keys, kind="stable")
        starts = run_starts(keys[order])
        middle = events[order[starts + np.diff(starts, append=len(order)) // 2]]

        part = np.empty(len(middle), _DRAW)
        part["kind"] = records[middle, KIND]
        part["value"] = records[middle, VALUE].view(np.float32)
        # A Fibonacci hash, so that a common test is drawn from all over the data.
        part["priority"] = (people["subject_id"].astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> 32)[
            patient[middle]
        ]
        parts.append(part)
        waiting += len(part)
        if waiting > _BUFFER:
            parts = [_thinned(np.concatenate(parts))]
            waiting = 0
    return _thinned(np.concatenate(parts))


def _thinned(drawn: np.ndarray) -> np.ndarray:
    order = np.argsort((drawn["kind"].astype(np.int64) << 32) | drawn["priority"], kind="stable")
    starts = run_starts(drawn["kind"][order])
    return drawn[order[ragged_range(starts, np.minimum(np.diff(starts, append=len(order)), _MOST_PATIENTS))]]
