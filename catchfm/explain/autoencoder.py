"""The TopK sparse autoencoder (Gao et al., 2024, arXiv 2406.04093), as in CATCH-FM's equations 6 and 7."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

_BATCH_SIZE = 256
_LEARNING_RATE = 3e-3


class SparseAutoencoder(nn.Module):
    """z = TopK(W_enc (h - b_dec) + b_enc), and h is rebuilt as W_dec z + b_dec, after one scaling to unit variance."""

    def __init__(self, states: Tensor, features: int, k: int, rng: torch.Generator) -> None:
        super().__init__()
        self.k = k
        self.scale = float(states.var(0, correction=0).sum().sqrt().clamp(min=1e-12))
        self.decoder_bias = nn.Parameter(states.mean(0) / self.scale)
        directions = nn.functional.normalize(torch.randn(features, states.shape[1], generator=rng))
        self.decoder = nn.Parameter(directions)
        self.encoder = nn.Parameter(directions.clone())
        self.encoder_bias = nn.Parameter(torch.zeros(features))

    @classmethod
    def fit(cls, embeddings: np.ndarray, features: int, k: int, steps: int) -> Self:
        states = torch.from_numpy(embeddings)
        rng = torch.Generator().manual_seed(0)
        model = cls(states, features, k, rng)
        optimizer = torch.optim.Adam(model.parameters(), _LEARNING_RATE, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, 4 * (1 - step / steps)))
        for _ in range(steps):
            batch = states[torch.randint(len(states), (_BATCH_SIZE,), generator=rng)]
            loss = ((model(batch) - batch) / model.scale).square().sum(1).mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            model.decoder.data = nn.functional.normalize(model.decoder.data)
        return model.requires_grad_(False)

    def pre_activations(self, states: Tensor) -> Tensor:
        """(samples, features): every feature's value before TopK."""
        return nn.functional.linear(
            states / self.scale, self.encoder, self.encoder_bias - self.encoder @ self.decoder_bias
        )

    def encode(self, states: Tensor) -> Tensor:
        features, values = self._active(states)
        return values.new_zeros(len(states), len(self.decoder)).scatter(1, features, values)

    def forward(self, states: Tensor) -> Tensor:
        features, values = self._active(states)
        rebuilt = nn.functional.embedding_bag(features, self.decoder, mode="sum", per_sample_weights=values)
        return (rebuilt + self.decoder_bias) * self.scale

    def _active(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Each state's k features, and their values."""
        values, features = self.pre_activations(states).topk(self.k, sorted=False)
        return features, values.relu()
