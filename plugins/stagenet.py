"""StageNet (Gao et al., 2020, arXiv 2001.10054): an LSTM with ordered memory, and a convolution weighted by stage.

Input: the `visits` view. Age and sex enter as the newest visit, whose interval is the time since the last real one.
As in PyHealth's layer, stage variation is 1 - mean(master forget gate). Intervals enter as logarithms, beside how
long ago the visit was. There is no DropConnect, and the convolution is computed only at the prediction time.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from catchfm.data.views.visits import Visits, VisitView
from catchfm.errors import require_at_least
from catchfm.training.bags import BagPlugin, Bags, by_step, how_long_ago
from catchfm.training.layers import LogOdds


class Network(nn.Module):
    def __init__(self, bags: Bags, levels: int, level_width: int, window: int, dropout: float) -> None:
        super().__init__()
        hidden, narrow = levels * level_width, max(levels * level_width // 6, 1)
        self.bags, self.levels, self.window, self.dropout = bags, levels, window, nn.Dropout(dropout)
        # The outputs are the master forget and input gates, then the forget, input and output gates and the candidate.
        self.input = nn.Linear(bags.embedding_dim + 3, 2 * levels + 4 * hidden)
        self.recurrent = nn.Linear(hidden, 2 * levels + 4 * hidden, bias=False)
        self.convolution = nn.Linear(window * hidden, hidden)
        self.theme = nn.Sequential(nn.Linear(hidden, narrow), nn.ReLU(), nn.Linear(narrow, hidden), nn.Sigmoid())
        self.score = LogOdds(hidden, 1)
        with torch.no_grad():
            # Memory starts out long: the levels keep their past, and the forget gates span from a few visits to many.
            self.input.bias[:levels] = torch.linspace(2, -2, levels)
            self.input.bias[2 * levels :][:hidden] = keep = torch.empty(hidden).uniform_(1, 30).log()
            self.input.bias[2 * levels + hidden :][:hidden] = 1 - keep

    def forward(self, visits: Visits) -> Tensor:
        order, ends = by_step(visits.lengths), visits.lengths.cumsum(0)
        intervals = (visits.days_before.roll(1) - visits.days_before).index_fill(0, ends - visits.lengths, 0)
        timed = torch.cat([self.bags.of(visits), intervals[:, None].log1p() / 4, how_long_ago(visits.days_before)], 1)
        states, variation = self._recur(self.input(timed.index_select(0, order.data)).split(order.batch_sizes.tolist()))

        back = torch.arange(self.window, 0, -1, device=ends.device)
        recent, real = order.data.argsort()[(ends[:, None] - back).clamp(min=0)], back <= visits.lengths[:, None]
        stage = (variation[recent] * real).cumsum(1).softmax(1)
        weighted = states[recent] * (stage * real)[..., None]
        patterns = self.convolution(weighted.flatten(1)) * self.theme(weighted.mean(1))
        return self.score(self.dropout(patterns + states[recent[:, -1]]))[:, 0]

    def _recur(self, steps: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        """Each visit's hidden state and stage variation."""
        levels, hidden, weight = self.levels, self.recurrent.in_features, self.recurrent.weight.T
        state = steps[0].new_zeros(len(steps[0]), hidden)
        cell, states, masters = state.view(len(state), levels, -1), [], []
        rising = state.new_ones(levels, levels).triu()
        cumulative = torch.block_diag(rising, rising.T)
        for step in steps:
            count = len(step)
            master, gates, candidate = torch.addmm(step, state[:count], weight).split(
                [2 * levels, 3 * hidden, hidden], 1
            )
            keep, write = (master.view(count, 2, levels).softmax(2).flatten(1) @ cumulative)[..., None].chunk(2, 1)
            forget, admit, emit = gates.sigmoid().view(count, 3, levels, -1).unbind(1)
            both, candidate = keep * write, candidate.tanh().view(count, levels, -1)
            cell = (keep - both).addcmul(both, forget) * cell[:count] + (write - both).addcmul(both, admit) * candidate
            states.append(state := (emit * cell.tanh()).flatten(1))
            masters.append(keep)
        return torch.cat(states), 1 - torch.cat(masters).mean((1, 2))


class StageNet(BagPlugin):
    @dataclass
    class Config(BagPlugin.Config):
        visits: int | None = 200  # a longer history keeps its newest; null keeps all
        width: int = 32
        levels: int = 3
        level_width: int = 12
        window: int = 10  # visits in the convolution

        def __post_init__(self) -> None:
            super().__post_init__()
            require_at_least(self, 1, "visits", "width", "levels", "level_width", "window")

    defaults: ClassVar = {"train": BagPlugin.defaults["train"] | {"learning_rate": 5e-3}}
    best_on = "cpu"  # a step is thousands of small operations, one after another

    def view(self) -> VisitView:
        return VisitView(self.config.visits)

    def build(self) -> nn.Module:
        config = self.config
        return Network(self.bags(config.width), config.levels, config.level_width, config.window, config.dropout)
