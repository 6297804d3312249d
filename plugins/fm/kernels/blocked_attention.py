"""Causal attention for one long sequence, as batched matrix products.

In bf16 on a CPU these are several times as fast as the products inside torch's fused kernel. Like that kernel, this
skips the future and keeps no scores for the backward pass.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from catchfm.training.private_apis import softmax_backward

# Queries at a time. Lengths are padded to it, since oneDNN compiles a kernel for each new shape.
BLOCK = 128


class BlockedAttention(torch.autograd.Function):
    """Queries, keys and values are (heads, tokens, head width)."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        ctx.save_for_backward(query, key, value)
        tokens = query.shape[1]
        query, key, value = _padded(query * query.shape[2] ** -0.5, key, value)
        blocks = [weights @ value[:, : rows.stop] for rows, weights in _attention_weights(query, key)]
        return torch.cat(blocks, 1)[:, :tokens]

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, ...]:
        query, key, value = ctx.saved_tensors
        tokens = query.shape[1]
        scale = query.shape[2] ** -0.5
        query, key, value, grad_output = _padded(query * scale, key, value, grad_output)
        grad_query, grad_key, grad_value = torch.zeros(3, *query.shape)
        for rows, weights in _attention_weights(query, key):
            past = slice(rows.stop)
            grad_weights = grad_output[:, rows] @ value[:, past].mT
            grad_scores = softmax_backward(grad_weights, weights, 2)
            grad_query[:, rows] = grad_scores @ key[:, past] * scale
            grad_key[:, past] += grad_scores.mT @ query[:, rows]
            grad_value[:, past] += weights.mT @ grad_output[:, rows]
        return grad_query[:, :tokens], grad_key[:, :tokens], grad_value[:, :tokens]


def _padded(*parts: Tensor) -> Iterator[Tensor]:
    return (pad(part, (0, 0, 0, -part.shape[1] % BLOCK)).contiguous() for part in parts)


def _attention_weights(query: Tensor, key: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Each block of queries, and its attention to the keys up to its end."""
    future = query.new_full((BLOCK, BLOCK), -torch.inf).triu(1)
    for start in range(0, query.shape[1], BLOCK):
        rows = slice(start, start + BLOCK)
        scores = query[:, rows] @ key[:, : rows.stop].mT
        scores[..., rows] += future
        yield rows, torch.softmax(scores, 2, out=scores)
