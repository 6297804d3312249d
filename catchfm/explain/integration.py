"""Integrated gradients, with further steps only where a sample's path needs them."""

from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from captum.attr import IntegratedGradients
from torch import Tensor

from catchfm.explain.paths import GradientPath

TOLERANCE = 0.02
# The error is a share of the change in log-odds, or of this much where the change is smaller.
MIN_CHANGE = 0.05
_FIRST_STEPS = 12
_MOST_STEPS = 768


def completeness_error(total: np.ndarray, change: np.ndarray) -> np.ndarray:
    """`total` is the sum of a method's contributions, which should be the change in log-odds."""
    return np.abs(total - change) / np.maximum(np.abs(change), MIN_CHANGE)


def gauss_integral(path: GradientPath, steps: int) -> np.ndarray:
    """Contributions in the shape of a point."""
    return _integral(path, path.summed, steps, "gausslegendre") if path.end.numel() else np.zeros(0)


def refined_integral(
    path: GradientPath, start: np.ndarray, end: np.ndarray, path_of: Callable[[np.ndarray], GradientPath]
) -> np.ndarray:
    """The same, within the tolerance of the change from the log-odds `start` to `end`. `path_of` takes some samples.

    A ReLU makes the gradient jump along the path. The log-odds at each step show between which two steps the integral
    is off, so a sample that misses the tolerance keeps all its steps, and gets one more at a time in its worst gap.
    """
    curves = [_Curve(*ends) for ends in zip(start, end, strict=True)]
    midpoints = (np.full(len(curves), (step + 0.5) / _FIRST_STEPS) for step in range(_FIRST_STEPS))
    values = _integral(
        path, lambda points: _traced(path, points, curves, next(midpoints)), _FIRST_STEPS, "riemann_middle"
    )
    missed = np.flatnonzero(completeness_error(path.by_sample(values), end - start) > TOLERANCE)
    rows = missed
    for _ in range(_MOST_STEPS - _FIRST_STEPS):
        rows = np.array([row for row in rows if curves[row].error > TOLERANCE])
        if not len(rows):
            break
        _add_steps(path_of(rows), [curves[row] for row in rows])
    for row in missed:
        values[path.sample == row] = curves[row].integral
    return values


def _integral(path: GradientPath, forward: Callable[[Tensor], Tensor], steps: int, rule: str) -> np.ndarray:
    method = IntegratedGradients(forward)
    values = method.attribute(path.end[None], path.start[None], n_steps=steps, method=rule, internal_batch_size=1)
    return _as_array(values[0])


@dataclass
class _Curve:
    """One sample's steps, in order along its path. The gradient is taken as linear between them, and flat beyond."""

    start: float
    end: float
    shares: list[float] = field(default_factory=list)  # of the way from start to end
    log_odds: list[float] = field(default_factory=list)
    slopes: list[np.ndarray] = field(default_factory=list)  # the gradient times the path's extent

    def add(self, share: float, log_odds: float, slope: np.ndarray) -> None:
        place = bisect(self.shares, share)
        self.shares.insert(place, share)
        self.log_odds.insert(place, log_odds)
        self.slopes.insert(place, slope)

    @property
    def integral(self) -> np.ndarray:
        return self._over_gaps(np.array(self.slopes)).sum(0)

    @property
    def error(self) -> np.ndarray:
        return completeness_error(self.integral.sum(), np.asarray(self.end - self.start))

    @property
    def next_share(self) -> float:
        """The middle of the gap that adds most to the error."""
        totals = np.array([slope.sum() for slope in self.slopes])
        excess = self._over_gaps(totals) - np.diff([self.start, *self.log_odds, self.end])
        worst = np.argmax(excess * np.sign(excess.sum()))
        return float(np.mean([0, *self.shares, 1][worst : worst + 2]))

    def _over_gaps(self, at_steps: np.ndarray) -> np.ndarray:
        at_edges = np.concatenate([at_steps[:1], at_steps, at_steps[-1:]])
        return np.einsum("g,g...->g...", np.diff([0, *self.shares, 1]), at_edges[:-1] + at_edges[1:]) / 2


def _add_steps(path: GradientPath, curves: list[_Curve]) -> None:
    shares = np.array([curve.next_share for curve in curves])
    along = torch.as_tensor(shares[path.sample]).to(path.end).view(-1, *(1,) * (path.end.ndim - 1))
    points = torch.lerp(path.start, path.end, along)[None].requires_grad_()
    with torch.enable_grad():
        torch.autograd.grad(_traced(path, points, curves, shares), points)


def _traced(path: GradientPath, points: Tensor, curves: list[_Curve], shares: np.ndarray) -> Tensor:
    """As `path.summed`, but its backward pass adds a step to each sample's curve."""
    point = points[0]
    log_odds = path.log_odds(point)
    reached = _as_array(log_odds)  # a hook that held the tensor would keep its graph alive

    def record(gradient: Tensor) -> None:
        starts = np.searchsorted(path.sample, range(1, len(curves)))
        slopes = np.split(_as_array(gradient * (path.end - path.start)), starts)
        for curve, share, value, slope in zip(curves, shares, reached, slopes, strict=True):
            curve.add(share, value, slope)

    point.register_hook(record)
    return log_odds.sum()[None]


def _as_array(values: Tensor) -> np.ndarray:
    return values.detach().cpu().double().numpy()
