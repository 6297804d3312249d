"""DeepFFM, a baseline of LUMIC: a field-aware factorisation machine (Juan et al., 2016) with an MLP on its terms.

Input: the `visits` view, by period. LUMIC does not say what its fields are. Here each period before the prediction time
is a field, and so are age and sex together. A code has one vector for each field that it may meet, and a linear weight
for each field that it may be in.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from catchfm.data.views.visits import PeriodView, Visits
from catchfm.errors import UserError, require_at_least
from catchfm.training.bags import BagPlugin, Bags
from catchfm.training.layers import LogOdds


class DeepFFMNetwork(nn.Module):
    def __init__(self, bags: Bags, fields: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.bags = bags
        self.fields = fields
        field_pairs = fields * (fields - 1) // 2
        factors = bags.embedding_dim // fields - 1
        terms = fields + field_pairs * factors
        self.deep = nn.Sequential(nn.Linear(terms, hidden), nn.ReLU(), nn.Dropout(dropout), LogOdds(hidden, 1))

    def forward(self, periods: Visits) -> Tensor:
        pooled = self.bags.of(periods) / periods.sizes.clamp(min=1).sqrt()[:, None]
        # (samples, own field, other field, 1 + factors), where the first of the last axis is a linear weight
        pooled = pooled.view(len(periods.lengths), self.fields, self.fields, -1)
        first, second = torch.triu_indices(self.fields, self.fields, 1, device=pooled.device)
        interactions = pooled[:, first, second, 1:] * pooled[:, second, first, 1:]  # (samples, field pairs, factors)
        linear = pooled[..., 0].diagonal(dim1=1, dim2=2)  # (samples, fields)
        terms = torch.cat([linear, interactions.flatten(1)], 1)
        return terms.sum(1) + self.deep(terms)[:, 0]


class DeepFFM(BagPlugin):
    @dataclass
    class Config(BagPlugin.Config):
        edges_days: list[int] = field(default_factory=lambda: [180, 365, 730])  # between the periods
        factors: int = 4
        hidden: int = 64

        def __post_init__(self) -> None:
            super().__post_init__()
            require_at_least(self, 1, "factors", "hidden")
            if min(self.edges_days, default=1) < 1:
                raise UserError("edges_days must list positive numbers of days.")

    code_input = "embeddings"

    def view(self) -> PeriodView:
        return PeriodView(tuple(self.config.edges_days))

    def build(self) -> nn.Module:
        fields = len(self.config.edges_days) + 2
        return DeepFFMNetwork(
            self.bags(fields * (1 + self.config.factors)), fields, self.config.hidden, self.config.dropout
        )

    def head(self, network: Any) -> nn.Linear:
        return network.deep[-1]
