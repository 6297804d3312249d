"""RETAIN (Choi et al., 2016, arXiv 1608.05745): two GRUs run back in time, and attend to visits and to their variables.

Input: the `visits` view. This is the paper's variant with timestamps, in which the GRUs also read how long ago each
visit was. Age and sex enter as the newest visit.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from catchfm.data.views.visits import Visits, VisitView
from catchfm.errors import require_at_least
from catchfm.training.bags import BagPlugin, Bags, packed_order, time_features
from catchfm.training.layers import LogOdds


class RetainNetwork(nn.Module):
    def __init__(self, bags: Bags, dropout: float) -> None:
        super().__init__()
        width = bags.embedding_dim
        self.bags = bags
        self.dropout = nn.Dropout(dropout)
        self.alpha_gru = nn.GRUCell(width + 2, width)
        self.beta_gru = nn.GRUCell(width + 2, width)
        self.alpha = LogOdds(width, 1)
        self.beta = nn.Linear(width, width)
        self.score = LogOdds(width, 1)

    def forward(self, visits: Visits) -> Tensor:
        count = len(visits.lengths)
        order = packed_order(visits.lengths, newest_first=True)
        embedded = self.bags.of(visits).index_select(0, order.data)  # (visits, width)
        sample = torch.repeat_interleave(visits.lengths)[order.data]
        timed = torch.cat([embedded, time_features(visits.days_before[order.data])], 1)
        alpha_states, beta_states = self._run_grus(timed, order.batch_sizes.tolist())

        # A softmax over each sample's visits.
        energy = self.alpha(alpha_states)[:, 0].float()
        peak = energy.new_zeros(count).scatter_reduce(0, sample, energy.detach(), "amax", include_self=False)
        alpha = (energy - peak[sample]).exp()
        alpha = alpha / alpha.new_zeros(count).index_add(0, sample, alpha)[sample]
        attended = alpha[:, None] * self.beta(beta_states).tanh() * embedded
        context = attended.new_zeros(count, attended.shape[1]).index_add(0, sample, attended)
        return self.score(self.dropout(context))[:, 0]

    def _run_grus(self, inputs: Tensor, batch_sizes: list[int]) -> Tensor:
        """Packed (visits, width + 2) to (2, visits, width). `batch_sizes` counts the samples running at each step.

        Both GRUs run as one batch, since torch's own packed GRU is slow to train on a CPU.
        """
        cells = self.alpha_gru, self.beta_gru
        width = self.alpha_gru.hidden_size
        weight_hh = torch.stack([cell.weight_hh.T for cell in cells])  # (2, width, 3 * width)
        bias_hh = torch.stack([cell.bias_hh[None] for cell in cells])
        projected = torch.stack([nn.functional.linear(inputs, cell.weight_ih, cell.bias_ih) for cell in cells])
        sections = [2 * width, width]  # the reset and update gates, then the candidate
        gates_by_step, candidates_by_step = (part.split(batch_sizes, 1) for part in projected.split(sections, 2))
        state = projected.new_zeros(2, batch_sizes[0], width)
        states = []
        for batch_size, input_gates, input_candidate in zip(
            batch_sizes, gates_by_step, candidates_by_step, strict=True
        ):
            state = state[:, :batch_size]
            hidden_gates, hidden_candidate = torch.baddbmm(bias_hh, state, weight_hh).split(sections, 2)
            reset, update = (input_gates + hidden_gates).sigmoid().chunk(2, 2)
            candidate = torch.addcmul(input_candidate, reset, hidden_candidate).tanh()
            state = torch.lerp(candidate, state, update)
            states.append(state)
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
    code_input = "embeddings"

    def view(self) -> VisitView:
        return VisitView(self.config.visits)

    def build(self) -> nn.Module:
        return RetainNetwork(self.bags(self.config.width), self.config.dropout)

    def head(self, network: Any) -> nn.Linear:
        return network.score
