"""DeepFFM, a baseline of LUMIC: a field-aware factorisation machine (Juan et al., 2016) with an MLP on its terms.

Input: the `visits` view, by period. LUMIC does not say what its fields are. Here each period before the prediction time
is a field, and so are age and sex together. A code has one vector for each field that it may meet, and a linear weight
for each field that it may be in.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from catchfm.data.views.visits import PeriodView, Visits
from catchfm.errors import UserError, require_at_least
from catchfm.training.bags import BagPlugin, Bags
from catchfm.training.layers import LogOdds


class Network(nn.Module):
    def __init__(self, bags: Bags, fields: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.bags, self.fields = bags, fields
        terms = fields + fields * (fields - 1) // 2 * (bags.embedding_dim // fields - 1)
        self.deep = nn.Sequential(nn.Linear(terms, hidden), nn.ReLU(), nn.Dropout(dropout), LogOdds(hidden, 1))

    def forward(self, periods: Visits) -> Tensor:
        pooled = self.bags.of(periods) / periods.sizes.clamp(min=1).sqrt()[:, None]
        pooled = pooled.view(len(periods.lengths), self.fields, self.fields, -1)  # sample, own field, other field
        first, second = torch.triu_indices(self.fields, self.fields, 1, device=pooled.device)
        pairs = pooled[:, first, second, 1:] * pooled[:, second, first, 1:]
        terms = torch.cat([pooled[..., 0].diagonal(dim1=1, dim2=2), pairs.flatten(1)], 1)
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

    def view(self) -> PeriodView:
        return PeriodView(tuple(self.config.edges_days))

    def build(self) -> nn.Module:
        fields = len(self.config.edges_days) + 2
        return Network(self.bags(fields * (1 + self.config.factors)), fields, self.config.hidden, self.config.dropout)
