"""Layers that several plugins share."""

import torch
from torch import Tensor, nn


class LogOdds(nn.Linear):
    """A network's last layer, in fp32 at any precision. In bf16, thousands of people would share a hundred scores."""

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.float())
