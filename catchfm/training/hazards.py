"""The hazard head: from a network's state on some day, the rate of each outcome in each of the coming periods.

The outcomes compete. Each has a rate of its own among those still alive and followed, so death and leaving both end the
time at risk, and death is itself an outcome. Rates are constant within a period, as in MOTOR (arXiv 2301.03150).
"""

from collections.abc import Callable
from math import ceil, log
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid

from catchfm.data.samples import Histories, Samples
from catchfm.training.layers import LogOdds

PERIOD_EDGES_DAYS = (0, 182, 365, 730, 1826)
PERIODS = len(PERIOD_EDGES_DAYS) - 1
_MAX_LOG_RATE = 8
_CONTROLS_PER_CASE = 4
_MAX_CASES = 1000


class Futures(NamedTuple):
    """What followed each day on which a record is read. numpy arrays from a stream, and tensors once in a model."""

    days_at_risk: Any  # (reads, outcomes): to the outcome, death or the end of follow-up, and 0 if not at risk
    occurred: Any  # (reads, outcomes): whether that time ended in the outcome
    weights: Any  # (reads, outcomes)
    labels: Any  # (reads, labelled tasks), for tasks that are known only by their labels
    label_weights: Any  # 0 where that day has no label


class HazardHead(LogOdds):
    """(reads, width) to log-rates a year for each period and outcome, and then a log-odds for each labelled task."""

    def __init__(self, width: int, outcomes: int, labelled_tasks: int) -> None:
        super().__init__(width, PERIODS * outcomes + labelled_tasks)

    def summed_loss(self, states: Tensor, futures: Futures) -> Tensor:
        """The weighted negative log-likelihood."""
        outputs = self(states)
        years, events = _by_period(futures)
        log_rates = outputs[:, : years.shape[1]].clamp(max=_MAX_LOG_RATE)
        log_odds = outputs[:, years.shape[1] :]
        of_labels = binary_cross_entropy_with_logits(log_odds, futures.labels, futures.label_weights, reduction="sum")
        return (log_rates.exp() * years - log_rates * events).sum() + of_labels


def usual_outputs(futures: Futures) -> Tensor:
    """The outputs that suit these futures if nothing is known of anyone, for the head's bias to start from."""
    years, events = _by_period(futures._replace(weights=futures.weights > 0))
    cases = (futures.labels * futures.label_weights).sum(0)
    controls = futures.label_weights.sum(0) - cases
    return torch.cat([(events.sum(0) + 1) / (years.sum(0) + 100), (cases + 1) / (controls + 1)]).log()


def best_output(train: Samples, outputs: Callable[[Histories], Tensor]) -> tuple[int, float] | None:
    """The output that best tells cases from controls, and its value at even odds. None if luck could explain its lead.

    `outputs` gives (samples, outputs) log-rates or log-odds.
    """
    rows = train.downsample_negatives(_CONTROLS_PER_CASE, np.random.default_rng(0))
    stride = ceil(train.labels.sum() / _MAX_CASES)
    cases, controls = (
        torch.cat([outputs(batch) for batch in train[rows[train.labels[rows] == label][::stride]].batches()])
        for label in (True, False)
    )
    usual = controls.logsumexp(0) - log(len(controls))  # the log of the controls' mean rate
    # Each output's log-likelihood as a classifier of balanced classes, less that of a coin.
    gains = len(cases) * (logsigmoid(cases - usual).mean(0) + logsigmoid(usual - controls).mean(0) + log(4))
    best = int(gains.argmax())
    return (best, float(usual[best])) if gains[best] >= log(len(gains)) else None


def _by_period(futures: Futures) -> tuple[Tensor, Tensor]:
    """The weighted years at risk, and the weighted events. Both are (reads, periods * outcomes)."""
    days = futures.days_at_risk
    year_weights = futures.weights / 365.25
    event_weights = futures.weights * futures.occurred
    years = []
    events = []
    for start, length in zip(PERIOD_EDGES_DAYS, np.diff(PERIOD_EDGES_DAYS).tolist(), strict=False):
        into_period = days - start
        within = into_period.clamp(0, length)
        years.append(within * year_weights)
        events.append((within == into_period) * within.sign() * event_weights)
    return torch.cat(years, 1), torch.cat(events, 1).float()
