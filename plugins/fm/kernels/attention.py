"""Causal attention over packed sequences, in which no token sees another sequence."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from catchfm.plugins.fm.kernels.blocked_attention import BLOCK, BlockedAttention
from catchfm.plugins.fm.kernels.varlen import VarlenKernel, varlen_kernel

# Without a variable-length kernel, short sequences share one masked call of up to this many tokens.
_GROUP_TOKENS = 128


class _Group(NamedTuple):
    tokens: int
    sequences: int
    mask: Tensor | None  # (tokens, tokens), if it has several sequences


class Packing:
    """Where the sequences of a batch lie, and the kernel that attends to them."""

    def __init__(self, lengths: Tensor, context: int, head_width: int, dtype: torch.dtype) -> None:
        self.last = lengths.cumsum(0) - 1  # each sequence's last token
        self.cu_seqlens = pad(self.last + 1, (1, 0)).int()
        # The context stands in for the longest sequence, which would cost a synchronisation and a recompilation.
        self.max_seqlen = context
        self.kernel: VarlenKernel | None = varlen_kernel(lengths.device, dtype, head_width)[1]
        self.groups = [] if self.kernel else _grouped(lengths)


def attention(query: Tensor, key: Tensor, value: Tensor, packing: Packing, only_last: bool) -> Tensor:
    """All are (tokens, heads, head width). With `only_last` there is one query for each sequence: its last token's."""
    if packing.kernel is None:
        return _attend_by_groups(query, key, value, packing, only_last)
    cu_seqlens_q = packing.cu_seqlens
    if only_last:
        cu_seqlens_q = torch.arange(len(query) + 1, dtype=torch.int32, device=query.device)
    return packing.kernel(
        query,
        key,
        value,
        cu_seqlens_q=cu_seqlens_q,
        cu_seqlens_k=packing.cu_seqlens,
        max_seqlen_q=1 if only_last else packing.max_seqlen,
        max_seqlen_k=packing.max_seqlen,
        causal=not only_last,
    )


@torch.compiler.disable
def _attend_by_groups(query: Tensor, key: Tensor, value: Tensor, packing: Packing, only_last: bool) -> Tensor:
    tokens = [group.tokens for group in packing.groups]
    queries = [group.sequences for group in packing.groups] if only_last else tokens
    query, key, value = (part.transpose(0, 1)[None] for part in (query, key, value))  # (1, heads, tokens, head width)
    parts = zip(query.split(queries, 2), key.split(tokens, 2), value.split(tokens, 2), packing.groups, strict=True)
    outputs = []
    for q, k, v, (_, _, mask) in parts:
        if only_last and mask is not None:
            ends_sequence = torch.cat([~mask.diagonal(-1), mask[-1:, -1]])
            mask = mask[ends_sequence]
        causal = mask is None and not only_last
        if causal and q.dtype == torch.bfloat16 and q.shape[2] > BLOCK:
            outputs.append(BlockedAttention.apply(q[0], k[0], v[0]))
        else:
            outputs.append(scaled_dot_product_attention(q, k, v, mask, is_causal=causal)[0])
    return torch.cat([output.transpose(0, 1) for output in outputs])


def _grouped(lengths: Tensor) -> list[_Group]:
    runs: list[list[int]] = []
    for length in lengths.tolist():
        if not runs or sum(runs[-1]) + length > _GROUP_TOKENS:
            runs.append([])
        runs[-1].append(length)
    sequence_of_token = torch.repeat_interleave(lengths).split([sum(run) for run in runs])
    groups = []
    for run, sequence in zip(runs, sequence_of_token, strict=True):
        mask = (sequence[:, None] == sequence).tril() if len(run) > 1 else None
        groups.append(_Group(sum(run), len(run), mask))
    return groups
