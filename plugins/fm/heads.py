"""The decoder's two networks: next-code prediction, and one log-odds for each sample."""

import torch
from torch import Tensor, nn

from catchfm.data.views.tokens import FIRST_AGE, FIRST_SEX, Tokens
from catchfm.plugins.fm.backbone import Backbone
from catchfm.plugins.fm.output import OutputLayer
from catchfm.training.layers import LogOdds


class NextCode(nn.Module):
    def __init__(self, backbone: Backbone, cluster_size: int) -> None:
        super().__init__()
        self.gpt_neox = backbone
        self.embed_out = OutputLayer(backbone.embed_in.num_embeddings, backbone.embed_in.embedding_dim, cluster_size)

    def forward(self, tokens: Tokens, targets: Tensor) -> Tensor:
        return self.embed_out(self.gpt_neox(tokens), targets)


class Risk(nn.Module):
    """A linear layer on the EOS state. With `pool_days` it also reads age and sex as numbers, which a few cases can
    fit better than their tokens, and the states pooled with weights that fall by e in each of those spans."""

    def __init__(self, backbone: Backbone, pool_days: list[int]) -> None:
        super().__init__()
        self.gpt_neox, self.pool_days = backbone, pool_days
        self.score = LogOdds(backbone.embed_in.embedding_dim + (3 if pool_days else 0), 1 + len(pool_days))

    def forward(self, tokens: Tokens) -> Tensor:
        if not self.pool_days:
            return self.score(self.gpt_neox(tokens, only_last=True))[:, 0]
        states, last = self.gpt_neox(tokens), tokens.lengths.cumsum(0) - 1
        person = states.new_zeros(len(states), 3).index_put_((last,), _age_and_sex(tokens).to(states.dtype))
        # The layer is linear, so it can come before the pooling, where it is far cheaper.
        scores = self.score(torch.cat([states, person], 1))
        weights = torch.exp(-tokens.days_before[:, None] / scores.new_tensor(self.pool_days))
        sums = torch.segment_reduce(torch.cat([weights * scores[:, 1:], weights], 1), "sum", lengths=tokens.lengths)
        pooled, mass = sums.chunk(2, 1)
        return scores[last, 0] + (pooled / mass.sqrt()).sum(1)


def _age_and_sex(tokens: Tokens) -> Tensor:
    """Decades from 60, their square and sex, each 0 if unknown, and scaled to learn as fast as a whole state does."""
    first = tokens.lengths.cumsum(0) - tokens.lengths
    age, sex = tokens.ids[first] - FIRST_AGE, tokens.ids[first + 1] - FIRST_SEX
    decades = (age.clamp(max=20) / 2 - 6) * (age >= 0)
    return 10 * torch.stack([decades, decades**2 / 8, ((sex == 2).float() - (sex == 1).float()) / 2], 1)
