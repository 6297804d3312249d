"""The reported metrics as a torchmetrics Metric."""

from typing import Any

import numpy as np
import torch
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from catchfm.metrics.formulas import threshold_at
from catchfm.metrics.tally import MetricTally


class ScreeningMetrics(Metric):
    """The point estimates of metrics.json. A metric that cannot be computed is NaN.

    Without a `threshold`, it takes the one that gives `specificity` on the rows seen, which suits tuning rows only.
    Where controls were drawn from more, `control_weight` is how many each stands for. `brief` leaves out the slower
    metrics of calibration, and without `validate_args` an update does not wait for the device.
    """

    is_differentiable = False
    full_state_update = False
    probabilities: list[torch.Tensor]
    labels: list[torch.Tensor]
    weights: list[torch.Tensor]

    def __init__(
        self,
        threshold: float | None = None,
        specificity: float = 0.99,
        *,
        control_weight: float = 1.0,
        brief: bool = False,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.threshold = threshold
        self.specificity = specificity
        self.control_weight = control_weight
        self.brief = brief
        self.validate_args = validate_args
        self.set_dtype(torch.float64)  # a rank that saw no rows syncs an empty tensor of this type
        self.add_state("probabilities", default=[], dist_reduce_fx="cat")
        self.add_state("labels", default=[], dist_reduce_fx="cat")
        self.add_state("weights", default=[], dist_reduce_fx="cat")

    def update(self, probabilities: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor | None = None) -> None:
        """`weights` are the rows' censoring weights: 0 where the label is unknown, and 1 by default."""
        weights = torch.ones_like(probabilities) if weights is None else weights
        if not probabilities.shape == labels.shape == weights.shape:
            raise ValueError("Pass one label for each probability, and one weight if any.")
        if self.validate_args and not (weights.isfinite() & (weights >= 0)).all():
            raise ValueError("Pass finite weights of 0 or more.")
        if self.validate_args and not ((probabilities >= 0) & (probabilities <= 1)).all():
            raise ValueError("Pass probabilities from 0 to 1, such as log_odds.double().sigmoid().")
        self.probabilities.append(probabilities.detach().double().flatten())
        self.labels.append(labels.detach().double().flatten())
        self.weights.append(weights.detach().double().flatten())

    def compute(self) -> dict[str, torch.Tensor]:
        risk, labels, weights = (
            (dim_zero_cat(state) if len(state) else torch.zeros(0)).cpu().numpy()
            for state in (self.probabilities, self.labels, self.weights)
        )
        threshold = self.threshold
        if threshold is None:
            threshold = threshold_at(risk, labels > 0, self.specificity, weights)
        tally = MetricTally(risk, labels, threshold, weights=weights, specificity=self.specificity, brief=self.brief)
        values = tally.weighted(np.where(labels > 0, 1.0, self.control_weight)[:, None])
        return {name: torch.tensor(value[0], dtype=torch.float64, device=self.device) for name, value in values.items()}
