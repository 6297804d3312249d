"""Neuron to Graph (Foote et al., 2023, arXiv 2305.19911) on histories: prune, weigh each code, then substitute.

A feature's activation is measured above that of the same person with no history, so that age and sex do not count.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from catchfm.data.patient_codes import PatientCodes
from catchfm.data.samples import Histories
from catchfm.explain.deletion import Score, leave_one_out_effects, score_variants

# Pruning must keep this share of the activation, and a substitute this share of what its code gave.
_KEPT_SHARE = 0.5
_MIN_SALIENCY = 0.03
_MAX_CODES = 4
_CANDIDATES = 3


@dataclass(frozen=True)
class Node:
    code: int
    saliency: float  # the mean share of the activation that deleting it removes
    substitutes: list[int]


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]  # none if age and sex explain the feature
    days: int  # the median reach of the pruned histories


def neuron_graph(
    activation: Score, examples: Histories, shown: np.ndarray, similar: Callable[[int], np.ndarray]
) -> Graph:
    """`shown` marks the codes that may be named, and `similar` gives those most like a code, nearest first."""
    baseline = activation(examples.emptied())
    gain = activation(examples) - baseline
    driven = np.flatnonzero(gain > 1e-4)
    if not len(driven):
        return Graph([], 0)
    baseline = baseline[driven]
    pruned = prune(activation, examples.take(driven), baseline + _KEPT_SHARE * gain[driven])

    patient_codes = PatientCodes.of(pruned)
    falls = leave_one_out_effects(activation, pruned, patient_codes)
    shares = np.clip(falls / (activation(pruned) - baseline)[patient_codes.sample], -1, 1)
    saliency = np.bincount(patient_codes.code, shares, len(shown)) * shown / len(driven)
    nodes = []
    for code in np.argsort(-saliency)[:_MAX_CODES].tolist():
        if saliency[code] >= _MIN_SALIENCY:
            own = patient_codes.code == code
            holders = pruned.take(patient_codes.sample[own])
            candidates = similar(code)[:_CANDIDATES]
            least = activation(holders).mean() - (1 - _KEPT_SHARE) * falls[own].mean()
            kept = [
                other for other in candidates.tolist() if activation(_swapped(holders, code, other)).mean() >= least
            ]
            nodes.append(Node(code, float(saliency[code]), kept))
    return Graph(nodes, int(np.median(pruned.days_before[pruned.starts])))


def prune(activation: Score, histories: Histories, least: np.ndarray) -> Histories:
    """Each history's newest 1, 2, 4, ... visits: the fewest that give at least that activation."""
    later = histories.later_visits
    sizes = 2 ** np.arange(int(histories.visits.max()).bit_length() + 1)
    rows = np.repeat(np.arange(len(histories)), len(sizes))
    size = np.tile(sizes, len(histories))
    values = score_variants(activation, histories, rows, lambda variant, event: later[event] < size[variant])
    is_enough = values.reshape(-1, len(sizes)) >= least[:, None]  # (histories, sizes)
    fewest = sizes[is_enough.argmax(1)]
    return histories.keep(later < fewest[histories.sample])


def _swapped(histories: Histories, code: int, other: int) -> Histories:
    """The other code comes with no value."""
    swapped = histories.codes == code
    return replace(
        histories,
        codes=np.where(swapped, other, histories.codes),
        results=np.where(swapped, 0, histories.results),
        values=np.where(swapped, np.float32("nan"), histories.values),
    )
