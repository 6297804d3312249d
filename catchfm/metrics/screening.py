"""The reported metrics as a torchmetrics Metric."""

from typing import Any

import torch
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from catchfm.metrics.formulas import threshold_at
from catchfm.metrics.tally import Tally


class ScreeningMetrics(Metric):
    """The point estimates of metrics.json. A metric that cannot be computed is NaN.

    Without a `threshold`, it takes the one that gives `specificity` on the rows seen, which suits tuning rows only.
    """

    is_differentiable = False
    full_state_update = False
    probabilities: list[torch.Tensor]
    labels: list[torch.Tensor]

    def __init__(self, threshold: float | None = None, specificity: float = 0.99, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.threshold, self.specificity = threshold, specificity
        self.set_dtype(torch.float64)  # a rank that saw no rows syncs an empty tensor of this type
        self.add_state("probabilities", default=[], dist_reduce_fx="cat")
        self.add_state("labels", default=[], dist_reduce_fx="cat")

    def update(self, probabilities: torch.Tensor, labels: torch.Tensor) -> None:
        if probabilities.shape != labels.shape:
            raise ValueError("Pass one label for each probability.")
        if not ((probabilities >= 0) & (probabilities <= 1)).all():
            raise ValueError("Pass probabilities from 0 to 1, such as log_odds.double().sigmoid().")
        self.probabilities.append(probabilities.detach().double().flatten())
        self.labels.append(labels.detach().double().flatten())

    def compute(self) -> dict[str, torch.Tensor]:
        risk, labels = (
            (dim_zero_cat(state) if len(state) else torch.zeros(0)).cpu().numpy()
            for state in (self.probabilities, self.labels)
        )
        threshold = threshold_at(risk, labels > 0, self.specificity) if self.threshold is None else self.threshold
        values = Tally(risk, labels, threshold, specificity=self.specificity).values()
        return {name: torch.tensor(value, dtype=torch.float64, device=self.device) for name, value in values.items()}
