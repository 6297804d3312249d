"""Logistic regression on codes, in which a visit counts for half as much with each half-life that passes."""

from dataclasses import dataclass

import torch

from catchfm.data.views.tokens import FIRST_CODE
from catchfm.data.views.visits import VisitView
from catchfm.training.gradient import GradientPlugin


class Network(torch.nn.Module):
    def __init__(self, ids, half_life_days):
        super().__init__()
        self.weights, self.half_life_days = torch.nn.EmbeddingBag(ids, 1, mode="sum"), half_life_days
        torch.nn.init.zeros_(self.weights.weight)

    def forward(self, visits):
        scores = self.weights(visits.ids, visits.sizes.cumsum(0) - visits.sizes)[:, 0]
        decayed = scores * 0.5 ** (visits.days_before / self.half_life_days)
        return torch.segment_reduce(decayed, "sum", lengths=visits.lengths)


class Recency(GradientPlugin):
    @dataclass
    class Config:
        half_life_days: float = 180.0

    def view(self):
        return VisitView()

    def build(self):
        return Network(FIRST_CODE + len(self.vocabulary), self.config.half_life_days)
