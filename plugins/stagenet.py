"""StageNet (Gao et al., 2020, arXiv 2001.10054): an LSTM with ordered memory, and a convolution weighted by stage.

Input: the `visits` view. Age and sex enter as the newest visit, whose interval is the time since the last real one.
As in PyHealth's layer, stage variation is 1 - mean(master forget gate). Intervals enter as logarithms, beside how
long ago the visit was. There is no DropConnect, and the convolution is computed only at the prediction time.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from catchfm.data.views.visits import Visits, VisitView
from catchfm.errors import require_at_least
from catchfm.training.bags import BagPlugin, Bags, packed_order, time_features
from catchfm.training.layers import LogOdds


class StageNetNetwork(nn.Module):
    def __init__(self, bags: Bags, levels: int, level_width: int, window: int, dropout: float) -> None:
        super().__init__()
        hidden = levels * level_width
        narrow = max(hidden // 6, 1)
        self.bags = bags
        self.levels = levels
        self.window = window
        self.dropout = nn.Dropout(dropout)
        # The outputs are the master forget and input gates, then the forget, input and output gates and the candidate.
        self.input = nn.Linear(bags.embedding_dim + 3, 2 * levels + 4 * hidden)
        self.recurrent = nn.Linear(hidden, 2 * levels + 4 * hidden, bias=False)
        self.convolution = nn.Linear(window * hidden, hidden)
        self.theme = nn.Sequential(nn.Linear(hidden, narrow), nn.ReLU(), nn.Linear(narrow, hidden), nn.Sigmoid())
        self.score = LogOdds(hidden, 1)
        with torch.no_grad():
            # Memory starts out long: the levels keep their past, and the forget gates span from a few visits to many.
            self.input.bias[:levels] = torch.linspace(2, -2, levels)
            forget_bias = torch.empty(hidden).uniform_(1, 30).log()
            self.input.bias[2 * levels :][:hidden] = forget_bias
            self.input.bias[2 * levels + hidden :][:hidden] = 1 - forget_bias

    def forward(self, visits: Visits) -> Tensor:
        order = packed_order(visits.lengths)
        ends = visits.lengths.cumsum(0)
        intervals = (visits.days_before.roll(1) - visits.days_before).index_fill(0, ends - visits.lengths, 0)
        timed = torch.cat([self.bags.of(visits), intervals[:, None].log1p() / 4, time_features(visits.days_before)], 1)
        projected = self.input(timed.index_select(0, order.data))
        states, variation = self._run_lstm(projected.split(order.batch_sizes.tolist()))

        # `recent` and `is_real` are (samples, window): where each sample's last visits lie among the packed states.
        visits_back = torch.arange(self.window, 0, -1, device=ends.device)
        recent = order.data.argsort()[(ends[:, None] - visits_back).clamp(min=0)]
        is_real = visits_back <= visits.lengths[:, None]
        stage = (variation[recent] * is_real).cumsum(1).softmax(1)
        weighted = states[recent] * (stage * is_real)[..., None]  # (samples, window, hidden)
        patterns = self.convolution(weighted.flatten(1)) * self.theme(weighted.mean(1))
        return self.score(self.dropout(patterns + states[recent[:, -1]]))[:, 0]

    def _run_lstm(self, steps: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        """From each step's projected inputs, the (visits, hidden) states and (visits,) stage variation, packed."""
        levels = self.levels
        hidden = self.recurrent.in_features
        weight = self.recurrent.weight.T
        state = steps[0].new_zeros(len(steps[0]), hidden)
        cell = state.view(len(state), levels, -1)  # (samples, levels, level width)
        # One product takes the cumulative sums of both master gates: rising for forget, and falling for input.
        rising = state.new_ones(levels, levels).triu()
        cumulative = torch.block_diag(rising, rising.T)
        states = []
        master_forgets = []
        for step in steps:
            count = len(step)  # the samples that are still running
            logits = torch.addmm(step, state[:count], weight)
            masters, gates, candidate = logits.split([2 * levels, 3 * hidden, hidden], 1)
            masters = masters.view(count, 2, levels).softmax(2).flatten(1) @ cumulative
            master_forget, master_input = masters[..., None].chunk(2, 1)
            forget_gate, input_gate, output_gate = gates.sigmoid().view(count, 3, levels, -1).unbind(1)
            overlap = master_forget * master_input
            candidate = candidate.tanh().view(count, levels, -1)
            kept = (master_forget - overlap).addcmul(overlap, forget_gate) * cell[:count]
            written = (master_input - overlap).addcmul(overlap, input_gate) * candidate
            cell = kept + written
            state = (output_gate * cell.tanh()).flatten(1)
            states.append(state)
            master_forgets.append(master_forget)
        return torch.cat(states), 1 - torch.cat(master_forgets).mean((1, 2))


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
    code_input = "embeddings"

    def view(self) -> VisitView:
        return VisitView(self.config.visits)

    def build(self) -> nn.Module:
        config = self.config
        return StageNetNetwork(
            self.bags(config.width), config.levels, config.level_width, config.window, config.dropout
        )

    def head(self, network: Any) -> nn.Linear:
        return network.score
