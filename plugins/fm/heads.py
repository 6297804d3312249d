"""The decoder's two networks: next-code prediction, and one log-odds for each sample."""

import torch
from torch import Tensor, nn

from catchfm.data.views.tokens import Tokens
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
    """A linear layer on the EOS state, and on the states pooled with weights that fall by e in each of `pool_days`."""

    def __init__(self, backbone: Backbone, pool_days: list[int]) -> None:
        super().__init__()
        self.gpt_neox, self.pool_days = backbone, pool_days
        self.score = LogOdds(backbone.embed_in.embedding_dim, 1 + len(pool_days))

    def forward(self, tokens: Tokens) -> Tensor:
        states = self.gpt_neox(tokens, only_last=not self.pool_days)
        # The layer is linear, so it can come before the pooling, where it is far cheaper.
        scores = self.score(states)
        if not self.pool_days:
            return scores[:, 0]
        weights = torch.exp(-tokens.days_before[:, None] / scores.new_tensor(self.pool_days))
        sums = torch.segment_reduce(torch.cat([weights * scores[:, 1:], weights], 1), "sum", lengths=tokens.lengths)
        pooled, mass = sums.chunk(2, 1)
        return scores[tokens.lengths.cumsum(0) - 1, 0] + (pooled / mass.sqrt()).sum(1)
