"""95% intervals from a bootstrap over patients, who each bring all their rows."""

import os
from collections.abc import Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from catchfm.metrics.formulas import Values
from catchfm.metrics.tally import MetricTally

Estimates = dict[str, dict[str, float | None]]
Key = TypeVar("Key", bound=Hashable)

Z_95 = 1.959964
_WEIGHTS_AT_ONCE = 2**23
_FLOAT32_ROWS = 2**23  # float32 is faster, and counts exactly up to twice this
_FEW = 10
_FROM_CASES_FOUND = ("sensitivity", "ppv", "npv", "relative_risk", "number_needed", "net_benefit", "macro")


class Bootstrap:
    """A tally's metrics, and the same under each resample."""

    def __init__(self, tally: MetricTally, chunks: list[Values]) -> None:
        self.values = tally.values()
        self._counted = tally.counted().proportions()
        self._weighted = tally.confusion().proportions()
        self._tp = self._counted["sensitivity"][0]
        self.draws = {name: np.concatenate([[], *(chunk[name] for chunk in chunks)]) for name in self.values}

    def estimates(self) -> Estimates:
        bounds = {name: _percentiles(draws) for name, draws in self.draws.items()}
        # Resamples of 0 cases found in 8 all say 0%. With so few, an interval is never narrower than Wilson's.
        few = {name: self._in_rows(name) for name, rows in self._counted.items() if min(rows) < _FEW and sum(rows)}
        # AUROC varies no more than a share of the rarer class does.
        if 0 < (rarer := min(self._counted["prevalence"])) < _FEW:
            few["auroc"] = rarer * self.values["auroc"], rarer * (1 - self.values["auroc"])
        for name, (successes, failures) in few.items():
            bounds[name] = _hull(bounds[name], wilson(successes, failures))
        if "ppv" in few:
            with np.errstate(divide="ignore", invalid="ignore"):
                bounds["relative_risk"] = _hull(bounds["relative_risk"], bounds["ppv"] / self.values["prevalence"])
                bounds["number_needed_to_screen"] = 1 / bounds["ppv"][::-1]
        for name in ("relative_risk_top", "observed_to_expected"):
            if bounds[name][1] == 0:
                bounds[name][1] = np.nan  # no case to resample, so no upper bound
        return {name: _estimate(value, bounds[name]) for name, value in self.values.items()}

    def _in_rows(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """A share's weighted successes and failures, scaled to the number of rows that they rest on."""
        successes, failures = self._weighted[name]
        scale = sum(self._counted[name]) / (successes + failures)
        return successes * scale, failures * scale

    def minus(self, other: "Bootstrap") -> Estimates:
        """Paired differences from a tally that was resampled together with this one."""
        with np.errstate(invalid="ignore"):
            bounds = {name: _percentiles(draws - other.draws[name]) for name, draws in self.draws.items()}
        # One case found against none would look like a certain gain.
        if self._tp + other._tp < _FEW:
            bounds |= {name: np.full(2, np.nan) for name in bounds if name.startswith(_FROM_CASES_FOUND)}
        return {name: _estimate(value - other.values[name], bounds[name]) for name, value in self.values.items()}


def bootstrap(tallies: Mapping[Key, MetricTally], resamples: int, seed: int) -> dict[Key, Bootstrap]:
    """Resample the patients, the same way for every tally. The tallies must number them alike."""
    patients = max(1, *(tally.size for tally in tallies.values()))
    at_once = int(np.clip(_WEIGHTS_AT_ONCE // patients, 16, 250))
    starts = range(0, resamples, at_once)
    precision = np.float32 if max(tally.rows for tally in tallies.values()) <= _FLOAT32_ROWS else np.float64

    def resample(start: int, random: np.random.Generator) -> dict[Key, Values]:
        counts = np.empty((min(at_once, resamples - start), patients), np.uint8)
        for drawn in counts:
            drawn[:] = np.bincount(random.integers(patients, size=patients), minlength=patients)
        weights = counts.T.astype(precision, order="C")
        return {key: tally.weighted(weights) for key, tally in tallies.items()}

    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as threads:
        chunks = list(threads.map(resample, starts, np.random.default_rng(seed).spawn(len(starts))))
    return {key: Bootstrap(tally, [chunk[key] for chunk in chunks]) for key, tally in tallies.items()}


def number_patients(subject_ids: np.ndarray) -> np.ndarray:
    return np.unique(subject_ids, return_inverse=True)[1]


def finite(number: float) -> float | None:
    return float(number) if np.isfinite(number) else None


def wilson(successes: np.ndarray, failures: np.ndarray, z: float = Z_95) -> np.ndarray:
    """The low and the high bound of a share of independent rows."""
    rows = successes + failures
    centre = successes + z**2 / 2
    half = z * np.sqrt(successes * failures / rows + z**2 / 4)
    return np.clip(np.array([centre - half, centre + half]) / (rows + z**2), 0, 1)


def _percentiles(draws: np.ndarray) -> np.ndarray:
    defined = np.sort(draws[~np.isnan(draws)])
    if len(defined) <= len(draws) / 2:
        return np.full(2, np.nan)
    tail = int(0.025 * (len(defined) - 1))
    return defined[[tail, -1 - tail]]


def _hull(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.array([np.minimum(one[0], other[0]), np.maximum(one[1], other[1])])


def _estimate(value: float, bounds: np.ndarray) -> dict[str, float | None]:
    numbers = (value, *_hull(bounds, np.full(2, value))) if np.isfinite(value) else (np.nan,) * 3
    return dict(zip(("value", "low", "high"), map(finite, numbers), strict=True))
