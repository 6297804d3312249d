"""Cross-entropy of a linear layer, which never holds all the logits: over one softmax, or over one for each cluster."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, grouped_mm, pad

# Logits are made for a chunk of tokens at a time. A GPU's has 8,192 tokens of 185,138 codes, and more of fewer.
_CPU_CHUNK_TOKENS, _GPU_CHUNK_LOGITS = 1024, 1_600_000_000
# Matrix kernels want a multiple of this. The spare columns get a logit that leaves them no probability.
_ALIGNMENT, _NEVER = 128, -1e30
# On a CPU the weight's gradient is made and added up for this many rows at a time, which needs no second copy of it.
_ADDED_ROWS = 8192
_IGNORED = -100


class Softmaxes(NamedTuple):
    """The elementwise work between the matrix products, which is all that is worth compiling."""

    with_gradient: Callable[[Tensor, Tensor, bool], tuple[Tensor, Tensor]]
    in_clusters: Callable[[Tensor, Tensor, Tensor], Tensor]

    @classmethod
    def eager(cls) -> "Softmaxes":
        return cls(_softmax_in_place, _softmax_in_clusters)

    @classmethod
    def compiled(cls, compiler: Callable[[Any], Any]) -> "Softmaxes":
        return cls(compiler(_softmax_fused), compiler(_softmax_in_clusters))


def chunk_tokens(columns: int, on_cpu: bool) -> int:
    return _CPU_CHUNK_TOKENS if on_cpu else max(_GPU_CHUNK_LOGITS // columns // 1024, 1) * 1024


def linear_cross_entropy(
    states: Tensor, weight: Tensor, targets: Tensor, softmaxes: Softmaxes, cluster_size: int | None = None
) -> Tensor:
    """The summed loss of `states @ weight.T`: (tokens, width), (classes, width) and (tokens,) to a scalar.

    With a `cluster_size`, each run of that many classes has a softmax of its own, and negative targets have no loss.
    """
    states = states.to(compute_dtype(weight))
    with torch.autocast(states.device.type, enabled=False):
        if cluster_size:
            return _clustered_cross_entropy(states, weight, targets, softmaxes, cluster_size)
        return _ChunkedCrossEntropy.apply(states, weight, targets, softmaxes, torch.is_grad_enabled())


def compute_dtype(weight: Tensor) -> torch.dtype:
    """That of a product with this weight."""
    device = weight.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype


class _ChunkedCrossEntropy(torch.autograd.Function):
    """Takes each chunk's gradients while its logits are at hand, so that they are neither kept nor made twice."""

    @staticmethod
    def forward(
        ctx: Any, states: Tensor, weight: Tensor, targets: Tensor, softmaxes: Softmaxes, with_gradients: bool
    ) -> Tensor:
        classes = len(weight)
        matrix = _padded(weight, _ALIGNMENT, states.dtype)
        size = chunk_tokens(len(matrix), states.is_cpu)
        buffer = states.new_empty(min(len(states), size), len(matrix))
        loss = torch.zeros((), device=states.device)
        if with_gradients:
            grad_states = torch.empty_like(states)
            grad_matrix = torch.zeros_like(matrix, dtype=torch.float32)
            ctx.gradients = grad_states, grad_matrix[:classes]
        for start in range(0, len(states), size):
            rows = slice(start, start + size)
            chunk = states[rows]
            logits = torch.mm(chunk, matrix.T, out=buffer[: len(chunk)])
            logits[:, classes:] = _NEVER
            softmax = softmaxes.with_gradient if with_gradients else _softmax_in_place
            chunk_loss, grad_logits = softmax(logits, targets[rows], with_gradients)
            loss += chunk_loss
            if with_gradients:
                grad_states[rows] = torch.mm(matrix.T, grad_logits.T).T  # oneDNN is much faster this way round
                _add_product(grad_matrix, grad_logits.T, chunk)
            del grad_logits
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        grad_states, grad_weight = ctx.gradients
        del ctx.gradients
        return grad_states.mul_(scale), grad_weight.mul_(scale), None, None, None


def _softmax_in_place(logits: Tensor, targets: Tensor, with_gradient: bool) -> tuple[Tensor, Tensor]:
    """The summed loss and the logits' gradient, in few passes over memory."""
    # On a CPU, a fresh buffer of this size costs more than the softmax, and scatter_ would make one too.
    grad_logits = torch.softmax(logits, 1, out=logits if logits.is_cpu else None)
    wanted = torch.arange(len(logits), device=logits.device), targets
    loss = -grad_logits[wanted].float().clamp(min=torch.finfo(torch.float32).tiny).log().sum()
    if with_gradient:
        # The target's gradient is p - 1, which bf16 would round to 0 near p = 1. The others' sum is the same.
        grad_logits[wanted] = grad_logits.new_zeros(())
        grad_logits[wanted] = -grad_logits.sum(1)
    return loss, grad_logits


def _softmax_fused(logits: Tensor, targets: Tensor, _: bool) -> tuple[Tensor, Tensor]:
    """The same in fp32, for a compiler, which makes one kernel of it and stores no fp32 copy."""
    scores = logits.float()
    normaliser = scores.logsumexp(1, keepdim=True)
    loss = (normaliser - scores.gather(1, targets[:, None])).sum()
    is_target = torch.arange(logits.shape[1], device=logits.device) == targets[:, None]
    return loss, ((scores - normaliser).exp() - is_target.float()).to(logits.dtype)


def _add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    """total += left @ right, where the total is fp32 at any precision."""
    if left.dtype == total.dtype:
        torch.addmm(total, left, right, out=total)
    elif not total.is_cpu:
        torch.addmm(total, left, right, out_dtype=total.dtype, out=total)
    else:
        for rows, part in zip(total.split(_ADDED_ROWS), left.split(_ADDED_ROWS), strict=True):
            rows += part @ right


def _clustered_cross_entropy(
    states: Tensor, weight: Tensor, targets: Tensor, softmaxes: Softmaxes, cluster_size: int
) -> Tensor:
    """Tokens are sorted by cluster, and one grouped product gives each the logits of its own."""
    matrices = _padded(weight, cluster_size, states.dtype).unflatten(0, (-1, cluster_size))  # (clusters, size, width)
    numbers = torch.arange(len(matrices), device=states.device)
    if states.is_cpu:
        scored = (targets >= 0).nonzero()[:, 0]
        states, targets = states.index_select(0, scored), targets[scored]
    # Each cluster gets one blank token, as on some GPUs the gradient of an empty group is uninitialised memory.
    cluster, order = torch.cat([targets.clamp(min=0) // cluster_size, numbers]).sort(stable=True)
    states = pad(states, (0, 0, 0, len(numbers))).index_select(0, order)
    targets = pad(targets, (0, len(numbers)), value=_IGNORED)[order]
    ends = torch.searchsorted(cluster, numbers, right=True, out_int32=True)
    logits = grouped_mm(states, matrices.mT, offs=ends)  # (tokens, size)
    slots = torch.where(targets >= 0, targets % cluster_size, _IGNORED)
    return softmaxes.in_clusters(logits, slots, len(weight) - cluster * cluster_size)


def _softmax_in_clusters(logits: Tensor, slots: Tensor, real_slots: Tensor) -> Tensor:
    """The last cluster is filled up with spare slots, which lie past a token's `real_slots`."""
    spare = torch.arange(logits.shape[1], device=logits.device) >= real_slots[:, None]
    return cross_entropy(logits.float().masked_fill(spare, _NEVER), slots, ignore_index=_IGNORED, reduction="sum")


def _padded(weight: Tensor, multiple: int, dtype: torch.dtype) -> Tensor:
    """A cast of the weight, with rows of zeros after it."""
    return torch.cat([weight.to(dtype), weight.new_zeros(-len(weight) % multiple, weight.shape[1], dtype=dtype)])
