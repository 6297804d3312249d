"""ConvBERT (Jiang et al., 2020, arXiv 2008.02496), a baseline of LUMIC: self-attention beside dynamic convolution.

Input: the `visits` view, by period. Each period is one position, with one more for all older visits and one for age and
sex. The encoder is Hugging Face's, trained from scratch. Every sample has the same length, which matters: its
convolutions would read padding, whatever the attention mask.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from transformers import ConvBertConfig, ConvBertModel

from catchfm.data.views.visits import PeriodView, Visits
from catchfm.errors import UserError, require_at_least
from catchfm.training.bags import BagPlugin, Bags
from catchfm.training.layers import LogOdds


class ConvBertNetwork(nn.Module):
    def __init__(self, bags: Bags, positions: int, config: ConvBertConfig, dropout: float) -> None:
        super().__init__()
        self.bags = bags
        self.encoder = ConvBertModel(config).encoder
        self.dropout = nn.Dropout(dropout)
        # Larger than a few codes' sum, so that the first norm does not make one code look like many.
        self.positions = nn.Parameter(torch.randn(positions, bags.embedding_dim) * 0.3)
        self.norm = nn.LayerNorm(bags.embedding_dim)
        self.score = nn.Parameter(torch.zeros(positions, bags.embedding_dim))
        self.shared_score = LogOdds(bags.embedding_dim, 1)

    def forward(self, periods: Visits) -> Tensor:
        pooled = self.bags.of(periods) / periods.sizes.clamp(min=1).sqrt()[:, None]  # (samples * positions, width)
        inputs = self.norm(pooled.view(-1, *self.positions.shape) + self.positions)
        states = self.encoder(inputs).last_hidden_state
        states = self.dropout(states.float()) / len(self.positions) ** 0.5  # (samples, positions, width)
        return self.shared_score(states.sum(1))[:, 0] + (states * self.score).sum((1, 2))


class ConvBert(BagPlugin):
    @dataclass
    class Config(BagPlugin.Config):
        periods: int = 18
        period_days: int = 61
        layers: int = 2
        width: int = 64
        heads: int = 4  # half of them convolve
        kernel: int = 5

        def __post_init__(self) -> None:
            super().__post_init__()
            require_at_least(self, 1, "periods", "period_days", "layers", "width", "heads", "kernel")
            if self.heads % 2 or self.width % self.heads or not self.kernel % 2:
                raise UserError("heads must be even, width a multiple of heads, and kernel odd.")

    defaults: ClassVar = {"train": BagPlugin.defaults["train"] | {"learning_rate": 1e-3}}
    code_input = "embeddings"

    def view(self) -> PeriodView:
        return PeriodView(tuple(self.config.period_days * number for number in range(1, self.config.periods + 1)))

    def build(self) -> nn.Module:
        config = self.config
        encoder = ConvBertConfig(
            vocab_size=3,
            hidden_size=config.width,
            embedding_size=config.width,
            intermediate_size=2 * config.width,
            num_hidden_layers=config.layers,
            num_attention_heads=config.heads,
            conv_kernel_size=config.kernel,
            hidden_dropout_prob=0.0,
            attention_probs_dropout_prob=0.0,
        )
        return ConvBertNetwork(self.bags(config.width), config.periods + 2, encoder, config.dropout)

    def head(self, network: Any) -> nn.Linear:
        return network.shared_score
