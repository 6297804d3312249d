"""The next-code loss, which never holds all the logits: over the whole vocabulary, or adaptive in two levels."""

from typing import Any

import torch
from torch import Tensor, nn

# Logits are made for this many tokens at a time.
CHUNK_TOKENS = 1024
# The weight's gradient is made and added up for this many rows at a time, which needs no second copy of it.
_ADDED_ROWS = 8192
# Matrix kernels want a multiple of this. The spare columns get no probability.
_ALIGNMENT = 64


class OutputLayer(nn.Module):
    """With a `cluster_size` below the vocabulary's, this is an adaptive softmax (Grave et al., 2017).

    Tokens come most frequent first. The first cluster's tokens and one entry for each later cluster share a softmax,
    and each later cluster has its own. That is a true distribution, for about two clusters' work.
    """

    def __init__(self, vocabulary_size: int, width: int, cluster_size: int) -> None:
        super().__init__()
        self.cluster_size = cluster_size
        self.weight = nn.Parameter(torch.empty(vocabulary_size, width))
        later = (vocabulary_size - 1) // cluster_size
        self.clusters = nn.Parameter(torch.empty(later, width)) if later else None

    def forward(self, states: Tensor, targets: Tensor) -> Tensor:
        """The summed loss."""
        if self.clusters is None:
            return _cross_entropy(states, self.weight, targets)
        first, *later = self.weight.split(self.cluster_size)
        cluster = targets // self.cluster_size
        top = torch.where(cluster == 0, targets, self.cluster_size + cluster - 1)
        loss = _cross_entropy(states, torch.cat([first, self.clusters]), top)
        order = cluster.argsort(stable=True)
        sizes = torch.bincount(cluster, minlength=len(later) + 1).tolist()
        members = states.index_select(0, order).split(sizes)[1:], (targets[order] % self.cluster_size).split(sizes)[1:]
        # All clusters are parts of one weight, so a rank that meets no code of some cluster still has a whole gradient.
        return sum((_cross_entropy(s, w, t) for w, s, t in zip(later, *members, strict=True) if len(t)), loss)


def _cross_entropy(states: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
    device = states.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    with torch.autocast(device, enabled=False):
        return _ChunkedCrossEntropy.apply(states.to(dtype), weight, targets, torch.is_grad_enabled())


class _ChunkedCrossEntropy(torch.autograd.Function):
    """Takes each chunk's gradients while its logits are at hand, so that they are neither kept nor made twice."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, targets: Tensor, with_gradients: bool) -> Tensor:
        size = len(weight)
        matrix = states.new_empty(size + -size % _ALIGNMENT, weight.shape[1])
        matrix[:size], matrix[size:] = weight, 0
        buffer = states.new_empty(min(len(states), CHUNK_TOKENS), len(matrix))
        loss = torch.zeros((), device=states.device)
        if with_gradients:
            ctx.gradients = torch.empty_like(states), torch.zeros_like(weight, dtype=torch.float32)
        for start in range(0, len(states), CHUNK_TOKENS):
            rows = slice(start, start + CHUNK_TOKENS)
            chunk = states[rows]
            logits = torch.mm(chunk, matrix.T, out=buffer[: len(chunk)])
            logits[:, size:] = -torch.inf
            # On a CPU, a fresh buffer of this size costs more than the softmax, and scatter_ would make one too.
            errors = torch.softmax(logits, 1, out=None if logits.is_cuda else logits)
            wanted = torch.arange(len(chunk), device=chunk.device), targets[rows]
            loss -= errors[wanted].float().clamp(min=torch.finfo(torch.float32).tiny).log().sum()
            if with_gradients:
                # The target's gradient is p - 1, which bf16 would round to 0 near p = 1. The others' sum is the same.
                errors[wanted] = errors.new_zeros(())
                errors[wanted] = -errors.sum(1)
                ctx.gradients[0][rows] = torch.mm(matrix.T, errors.T).T  # oneDNN is much faster this way round
                for total, part in zip(ctx.gradients[1].split(_ADDED_ROWS), errors.T.split(_ADDED_ROWS), strict=True):
                    total += (part @ chunk)[: len(total)]
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor, Tensor, None, None]:
        states_gradient, weight_gradient = ctx.gradients
        del ctx.gradients
        return states_gradient.mul_(scale), weight_gradient.mul_(scale), None, None
