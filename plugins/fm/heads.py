"""The decoder's two networks: next-code prediction, and one log-odds for each sample."""

import torch
from torch import Tensor, nn

from catchfm.data.views.tokens import Tokens
from catchfm.plugins.fm.backbone import Backbone
from catchfm.plugins.fm.futures import Futures
from catchfm.plugins.fm.outlook import PERSON_WIDTH, SUMMARY_WIDTH, Forecast, Outlook, age_and_sex
from catchfm.plugins.fm.output import OutputLayer
from catchfm.training.layers import LogOdds

# The weights of a record's forecasting loss and of its L1 penalty, against a token's loss.
_FORECAST_WEIGHT, _SPARSITY = 0.1, 1e-4
# These make a few numbers learn as fast as a whole state does.
_PERSON_SCALE, _SUMMARY_SCALE = 10, 3


class NextCode(nn.Module):
    def __init__(self, backbone: Backbone, cluster_size: int, outlook: Outlook | None = None) -> None:
        super().__init__()
        self.gpt_neox = backbone
        self.embed_out = OutputLayer(backbone.embed_in.num_embeddings, backbone.embed_in.embedding_dim, cluster_size)
        self.outlook, self.forecast = outlook, Forecast() if outlook else None

    def forward(self, inputs: Tokens | tuple[Tokens, Futures], targets: Tensor) -> Tensor:
        """The summed next-code loss. Forecasting adds gradients and no value, so that all runs' curves compare."""
        if isinstance(inputs, Tokens):
            return self.embed_out(self.gpt_neox(inputs), targets)
        forecasting = self._forecasting_loss(inputs[1]) * len(targets)
        return self.forward(inputs[0], targets) + (forecasting - forecasting.detach())

    def _forecasting_loss(self, futures: Futures) -> Tensor:
        assert self.outlook
        assert self.forecast
        # The few cases would overfit the embeddings, so they learn from next codes alone.
        summaries = self.outlook(torch.no_grad()(self.gpt_neox.embed_in), futures)
        penalty = self.outlook.mix.weight.abs().sum() + self.forecast.weight.abs().sum()
        return (
            _FORECAST_WEIGHT * self.forecast.summed_loss(summaries, futures) / len(futures.onsets) + _SPARSITY * penalty
        )


class Risk(nn.Module):
    """A linear layer on the EOS state. With `pool_days` it also reads the states pooled with weights that fall by e in
    each of those spans, age and sex as numbers, which a few cases can fit better than their tokens, and any outlook."""

    def __init__(self, backbone: Backbone, pool_days: list[int], outlook: Outlook | None = None) -> None:
        super().__init__()
        self.gpt_neox, self.pool_days, self.outlook = backbone, pool_days, outlook
        further = (PERSON_WIDTH if pool_days else 0) + (SUMMARY_WIDTH if outlook else 0)
        self.score = LogOdds(backbone.embed_in.embedding_dim + further, 1 + len(pool_days))

    def forward(self, tokens: Tokens) -> Tensor:
        if not self.pool_days:
            return self.score(self.gpt_neox(tokens, only_last=True))[:, 0]
        states, last = self.gpt_neox(tokens), tokens.lengths.cumsum(0) - 1
        first = last + 1 - tokens.lengths
        facts = _PERSON_SCALE * age_and_sex(tokens.ids[first], tokens.ids[first + 1])
        if self.outlook:
            facts = torch.cat([facts, _SUMMARY_SCALE * self.outlook(self.gpt_neox.embed_in, tokens)], 1)
        at_eos = states.new_zeros(len(states), facts.shape[1]).index_put_((last,), facts.to(states.dtype))
        # The layer is linear, so it can come before the pooling, where it is far cheaper.
        scores = self.score(torch.cat([states, at_eos], 1))
        weights = torch.stack([torch.exp(-tokens.days_before / days) for days in self.pool_days], 1)
        terms = torch.cat([weights * scores[:, 1:], weights], 1)
        sums = torch.segment_reduce(terms, "sum", lengths=tokens.lengths, unsafe=True)  # checking would synchronise
        pooled, mass = sums.chunk(2, 1)
        return scores[last, 0] + (pooled / mass.sqrt()).sum(1)


def start_at(score: nn.Module, weights: list[float], bias: float) -> None:
    """Make a zeroed prediction layer give that linear function of the outlook's summary."""
    assert isinstance(score, LogOdds)
    score.weight[0, -SUMMARY_WIDTH:], score.bias[0] = torch.tensor(weights) / _SUMMARY_SCALE, bias
