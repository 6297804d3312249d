"""The decoder's two networks: next-code prediction, and one log-odds for each sample."""

import torch
from torch import Tensor, nn

from catchfm.data.views.tokens import Tokens
from catchfm.plugins.fm.backbone import Backbone
from catchfm.plugins.fm.output import OutputLayer
from catchfm.plugins.fm.time_to_event import TimeToEventBatch
from catchfm.plugins.fm.visit_pool import PERSON_WIDTH, SUMMARY_WIDTH, HazardHead, VisitPoolEncoder, age_and_sex
from catchfm.training.layers import LogOdds

# The weights of a record's forecasting loss and of its L1 penalty, against a token's loss.
_FORECAST_WEIGHT = 0.1
_SPARSITY = 1e-4
# These make a few numbers learn as fast as a whole state does.
_PERSON_SCALE = 10
_SUMMARY_SCALE = 3


class NextCodeNetwork(nn.Module):
    def __init__(self, backbone: Backbone, cluster_size: int, outlook: VisitPoolEncoder | None = None) -> None:
        super().__init__()
        self.gpt_neox = backbone
        self.embed_out = OutputLayer(backbone.embed_in.num_embeddings, backbone.embed_in.embedding_dim, cluster_size)
        # Stored weights go by these two names.
        self.outlook = outlook
        self.forecast = HazardHead() if outlook else None

    def forward(self, inputs: Tokens | tuple[Tokens, TimeToEventBatch], targets: Tensor) -> Tensor:
        """The summed next-code loss. Forecasting adds gradients and no value, so that all runs' curves compare."""
        if isinstance(inputs, Tokens):
            return self.embed_out(self.gpt_neox(inputs), targets)
        tokens, batch = inputs
        forecasting = self._forecasting_loss(batch) * len(targets)
        return self.forward(tokens, targets) + (forecasting - forecasting.detach())

    def _forecasting_loss(self, batch: TimeToEventBatch) -> Tensor:
        assert self.outlook
        assert self.forecast
        # The few cases would overfit the embeddings, so they learn from next codes alone.
        summaries = self.outlook(torch.no_grad()(self.gpt_neox.embed_in), batch)
        penalty = self.outlook.mix.weight.abs().sum() + self.forecast.weight.abs().sum()
        loss = self.forecast.summed_loss(summaries, batch)
        return _FORECAST_WEIGHT * loss / len(batch.onsets) + _SPARSITY * penalty


class RiskNetwork(nn.Module):
    """A linear layer on the EOS state.

    With `pool_days` it also reads the states pooled with weights that fall by e in each of those spans, age and sex as
    numbers, which a few cases can fit better than their tokens, and the summary of any visit pool.
    """

    def __init__(self, backbone: Backbone, pool_days: list[int], outlook: VisitPoolEncoder | None = None) -> None:
        super().__init__()
        self.gpt_neox = backbone
        self.pool_days = pool_days
        self.outlook = outlook
        width = backbone.embed_in.embedding_dim
        if pool_days:
            width += PERSON_WIDTH
        if outlook:
            width += SUMMARY_WIDTH
        self.score = LogOdds(width, 1 + len(pool_days))

    def forward(self, tokens: Tokens) -> Tensor:
        if not self.pool_days:
            return self.score(self.gpt_neox(tokens, only_last=True))[:, 0]
        states = self.gpt_neox(tokens)
        last = tokens.lengths.cumsum(0) - 1
        first = last + 1 - tokens.lengths
        extra = _PERSON_SCALE * age_and_sex(tokens.ids[first], tokens.ids[first + 1])
        if self.outlook:
            extra = torch.cat([extra, _SUMMARY_SCALE * self.outlook(self.gpt_neox.embed_in, tokens)], 1)
        at_eos = states.new_zeros(len(states), extra.shape[1]).index_put_((last,), extra.to(states.dtype))
        # The layer is linear, so it can come before the pooling, where it is far cheaper.
        scores = self.score(torch.cat([states, at_eos], 1))  # (tokens, 1 + pools)
        weights = torch.stack([torch.exp(-tokens.days_before / days) for days in self.pool_days], 1)  # (tokens, pools)
        terms = torch.cat([weights * scores[:, 1:], weights], 1)
        sums = torch.segment_reduce(terms, "sum", lengths=tokens.lengths, unsafe=True)  # checking would synchronise
        pooled, mass = sums.chunk(2, 1)
        return scores[last, 0] + (pooled / mass.sqrt()).sum(1)


def warm_start_head(score: nn.Module, weights: list[float], bias: float) -> None:
    """Make a zeroed prediction layer give that linear function of the visit pool's summary."""
    assert isinstance(score, LogOdds)
    score.weight[0, -SUMMARY_WIDTH:] = torch.tensor(weights) / _SUMMARY_SCALE
    score.bias[0] = bias
