"""RETAIN (Choi et al., 2016, arXiv 1608.05745): two GRUs run back in time, and attend to visits and to their variables.

Input: the `visits` view. This is the paper's variant with timestamps, in which the GRUs also read how long ago each
visit was. Age and sex enter as the newest visit.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from catchfm.data.views.visits import Visits, VisitView
from catchfm.errors import require_at_least
from catchfm.training.bags import BagPlugin, Bags, by_step, how_long_ago
from catchfm.training.layers import LogOdds


class Network(nn.Module):
    def __init__(self, bags: Bags, dropout: float) -> None:
        super().__init__()
        width = bags.embedding_dim
        self.bags, self.dropout = bags, nn.Dropout(dropout)
        self.alpha_gru, self.beta_gru = nn.GRUCell(width + 2, width), nn.GRUCell(width + 2, width)
        self.alpha, self.beta, self.score = LogOdds(width, 1), nn.Linear(width, width), LogOdds(width, 1)

    def forward(self, visits: Visits) -> Tensor:
        order, count = by_step(visits.lengths, newest_first=True), len(visits.lengths)
        embedded = self.bags.of(visits).index_select(0, order.data)
        sample = torch.repeat_interleave(visits.lengths)[order.data]
        timed = torch.cat([embedded, how_long_ago(visits.days_before[order.data])], 1)
        alpha_states, beta_states = self._recur(timed, order.batch_sizes.tolist())

        energy = self.alpha(alpha_states)[:, 0].float()
        peak = energy.new_zeros(count).scatter_reduce(0, sample, energy.detach(), "amax", include_self=False)
        alpha = (energy - peak[sample]).exp()
        alpha = alpha / alpha.new_zeros(count).index_add(0, sample, alpha)[sample]
        attended = alpha[:, None] * self.beta(beta_states).tanh() * embedded
        context = attended.new_zeros(count, attended.shape[1]).index_add(0, sample, attended)
        return self.score(self.dropout(context))[:, 0]

    def _recur(self, inputs: Tensor, running: list[int]) -> Tensor:
        """Both GRUs as one batch, over the samples still running. torch's own packed GRU is slow to train on a CPU."""
        cells = self.alpha_gru, self.beta_gru
        weight = torch.stack([cell.weight_hh.T for cell in cells])
        bias = torch.stack([cell.bias_hh[None] for cell in cells])
        projected = torch.stack([nn.functional.linear(inputs, cell.weight_ih, cell.bias_ih) for cell in cells])
        widths = [2 * weight.shape[1], weight.shape[1]]
        state, states = projected.new_zeros(2, running[0], weight.shape[1]), []
        for gates, new in zip(*(part.split(running, 1) for part in projected.split(widths, 2)), strict=True):
            state = state[:, : gates.shape[1]]
            own_gates, own_new = torch.baddbmm(bias, state, weight).split(widths, 2)
            reset, update = (gates + own_gates).sigmoid().chunk(2, 2)
            states.append(state := torch.lerp(torch.addcmul(new, reset, own_new).tanh(), state, update))
        return torch.cat(states, 1)


class Retain(BagPlugin):
    @dataclass
    class Config(BagPlugin.Config):
        visits: int | None = 200  # a longer history keeps its newest; null keeps all
        width: int = 64

        def __post_init__(self) -> None:
            super().__post_init__()
            require_at_least(self, 1, "visits", "width")

    best_on = "cpu"  # a step is thousands of small operations, one after another

    def view(self) -> VisitView:
        return VisitView(self.config.visits)

    def build(self) -> nn.Module:
        return Network(self.bags(self.config.width), self.config.dropout)
