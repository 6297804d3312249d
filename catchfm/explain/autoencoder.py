"""The TopK sparse autoencoder (Gao et al., 2024, arXiv 2406.04093), as in CATCH-FM's equations 6 and 7."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

_BATCH_SIZE, _LEARNING_RATE = 256, 3e-3


class SparseAutoencoder(nn.Module):
    """z = TopK(W_enc (h - b_dec) + b_enc), and h is rebuilt as W_dec z + b_dec, after one scaling to unit variance."""

    def __init__(self, states: Tensor, features: int, k: int, random: torch.Generator) -> None:
        super().__init__()
        self.k, self.scale = k, float(states.var(0, correction=0).sum().sqrt().clamp(min=1e-12))
        self.decoder_bias = nn.Parameter(states.mean(0) / self.scale)
        directions = nn.functional.normalize(torch.randn(features, states.shape[1], generator=random))
        self.decoder, self.encoder = nn.Parameter(directions), nn.Parameter(directions.clone())
        self.encoder_bias = nn.Parameter(torch.zeros(features))

    @classmethod
    def fit(cls, embeddings: np.ndarray, features: int, k: int, steps: int) -> Self:
        states, random = torch.from_numpy(embeddings), torch.Generator().manual_seed(0)
        model = cls(states, features, k, random)
        optimizer = torch.optim.Adam(model.parameters(), _LEARNING_RATE, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, 4 * (1 - step / steps)))
        for _ in range(steps):
            batch = states[torch.randint(len(states), (_BATCH_SIZE,), generator=random)]
            ((model(batch) - batch) / model.scale).square().sum(1).mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            model.decoder.data = nn.functional.normalize(model.decoder.data)
        return model.requires_grad_(False)

    def drive(self, states: Tensor) -> Tensor:
        """Every feature's value before TopK."""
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
        values, features = self.drive(states).topk(self.k, sorted=False)
        return features, values.relu()
