"""LUMIC (doi 10.1136/bmjhci-2025-101989): log-likelihood-ratio selection of codes, and a small CNN.

Input: the `grid` view, 6 x 10 x 36. Each of diagnoses, medications and orders has a channel of the codes that most mark
cases and one of those that most mark the others, by Dunning's G-squared. Procedures count as orders. Age and sex are
not inputs.

It departs from the paper in that one log-odds stands for the two-class softmax, counts enter as log(1 + count), and a
stage is convolution, pooling, batch norm and ReLU, where the paper has convolution, ReLU and pooling.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from catchfm.data.samples import Samples
from catchfm.data.views.grid import DAYS_A_MONTH, NO_CODE, GridView
from catchfm.errors import UserError, require_at_least
from catchfm.training.gradient import GradientPlugin
from catchfm.training.layers import LogOdds
from catchfm.training.selection import code_ratios

MODALITIES = {"diagnoses": ["diagnosis"], "medications": ["medication"], "orders": ["order", "procedure", "other"]}


class LumicNetwork(nn.Module):
    def __init__(self, channels: int, codes: int, months: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *_convolution(channels, 32),
            *_convolution(32, 64),
            nn.Flatten(),
            nn.Dropout(dropout),
            nn.Linear(64 * (codes // 4) * (months // 4), hidden),
            nn.ReLU(),
            LogOdds(hidden, 1),
        )

    def forward(self, grids: Tensor) -> Tensor:
        """(samples, channels, codes, months) to (samples,)."""
        inputs = grids.float().log1p().contiguous(memory_format=torch.channels_last)
        return self.layers(inputs)[:, 0]


def _convolution(inputs: int, outputs: int) -> list[nn.Module]:
    # Pooling comes first, which leaves a quarter of the work for what follows. Batch norm before the ReLU keeps
    # DeepLift exact.
    return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU()]


class Lumic(GradientPlugin):
    @dataclass
    class Config:
        codes: int = 10  # in each channel
        months: int = 36
        hidden: int = 64
        dropout: float = 0.5

        def __post_init__(self) -> None:
            require_at_least(self, 4, "codes", "months")
            require_at_least(self, 1, "hidden")
            if not 0 <= self.dropout < 1:
                raise UserError(f"dropout must be at least 0 and under 1, not {self.dropout}.")

    defaults: ClassVar = {
        "train": {"batch_size": 128, "epochs": 30, "learning_rate": 5e-4, "weight_decay": 0.1, "warmup": 0.02}
    }
    scoring_batch_size = 256
    best_on = "one_gpu"
    code_input = "counts"

    def select_features(self, train: Samples) -> dict[str, Any]:
        (ratio,) = code_ratios(train, len(self.vocabulary), [self.config.months * DAYS_A_MONTH])
        channels = []
        for modalities in MODALITIES.values():
            for side in (ratio, -ratio):
                candidates = np.flatnonzero(np.isin(self.vocabulary.modalities, modalities) & (side > 0))
                best = candidates[np.argsort(-side[candidates], kind="stable")].tolist()
                padded = best + [NO_CODE] * self.config.codes
                channels.append(padded[: self.config.codes])
        return {"channels": channels}

    def view(self) -> GridView:
        return GridView(self.features["channels"], self.config.months)

    def build(self) -> nn.Module:
        return LumicNetwork(*self.view().shape, self.config.hidden, self.config.dropout)

    def head(self, network: Any) -> nn.Linear:
        return network.layers[-1]
