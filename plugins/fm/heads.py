"""The decoder's two networks: next-code prediction, and one log-odds for each sample."""

from typing import Any

import torch
from torch import Tensor, nn

from catchfm.data.views.tokens import FIRST_AGE, FIRST_SEX, Tokens
from catchfm.plugins.fm.backbone import Backbone
from catchfm.plugins.fm.output import OutputLayer
from catchfm.training.layers import LogOdds

PERSON_WIDTH = 3
_PERSON_SCALE = 10  # makes a few numbers learn as fast as a whole state does


def age_and_sex(age_ids: Tensor, sex_ids: Tensor) -> Tensor:
    """(samples, 3): decades from 60, their square and sex, each 0 if unknown."""
    age = age_ids - FIRST_AGE
    sex = sex_ids - FIRST_SEX
    decades = (age.clamp(max=20) / 2 - 6) * (age >= 0)
    return torch.stack([decades, decades**2 / 8, ((sex == 2).float() - (sex == 1).float()) / 2], 1)


class NextCodeNetwork(nn.Module):
    def __init__(self, backbone: Backbone, cluster_size: int) -> None:
        super().__init__()
        self.gpt_neox = backbone
        self.embed_out = OutputLayer(backbone.embed_in.num_embeddings, backbone.embed_in.embedding_dim, cluster_size)

    def forward(self, tokens: Tokens, targets: Tensor) -> Tensor:
        """The summed loss."""
        return self.embed_out(self.gpt_neox(tokens), targets)


class RiskNetwork(nn.Module):
    """A linear layer on the EOS state.

    With `pool_days` it also reads the states pooled with weights that fall by e in each of those spans, age and sex as
    numbers, which a few cases can fit better than their tokens, and the `outlook` of a model of format 1.
    """

    def __init__(self, backbone: Backbone, pool_days: list[int], outlook: Any = None) -> None:
        super().__init__()
        self.gpt_neox = backbone
        self.pool_days = pool_days
        self.outlook = outlook
        width = backbone.embed_in.embedding_dim
        if pool_days:
            width += PERSON_WIDTH
        if outlook:
            width += outlook.width
        self.score = LogOdds(width, 1 + len(pool_days))

    def forward(self, tokens: Tokens) -> Tensor:
        if not self.pool_days:
            return self.score(self.gpt_neox(tokens, only_last=True))[:, 0]
        states = self.gpt_neox(tokens)
        last = tokens.lengths.cumsum(0) - 1
        first = last + 1 - tokens.lengths
        extra = _PERSON_SCALE * age_and_sex(tokens.ids[first], tokens.ids[first + 1])
        if self.outlook:
            extra = torch.cat([extra, self.outlook(self.gpt_neox.embed_in, tokens)], 1)
        at_eos = states.new_zeros(len(states), extra.shape[1]).index_put_((last,), extra.to(states.dtype))
        # The layer is linear, so it can come before the pooling, where it is far cheaper.
        scores = self.score(torch.cat([states, at_eos], 1))  # (tokens, 1 + pools)
        weights = torch.stack([torch.exp(-tokens.days_before / days) for days in self.pool_days], 1)  # (tokens, pools)
        terms = torch.cat([weights * scores[:, 1:], weights], 1)
        sums = torch.segment_reduce(terms, "sum", lengths=tokens.lengths, unsafe=True)  # checking would synchronise
        pooled, mass = sums.chunk(2, 1)
        return scores[last, 0] + (pooled / mass.sqrt()).sum(1)
