"""Causal attention over packed sequences, in which no token sees another sequence."""

from importlib.util import find_spec

import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention

from catchfm.plugins.fm.blocked_attention import BLOCK, BlockedAttention

if _HAS_FLASH_ATTN := find_spec("flash_attn") is not None:
    from flash_attn import flash_attn_varlen_func

# Without a variable-length kernel, short sequences share one masked call of up to this many tokens.
_GROUP_TOKENS = 128


class Packing:
    """Where the sequences of a batch lie. Queries, keys and values are (tokens, heads, head width)."""

    def __init__(self, lengths: Tensor, tokens: int, context: int) -> None:
        self.sequence = torch.repeat_interleave(lengths, output_size=tokens)
        self.last = lengths.cumsum(0) - 1
        self._lengths, self._context = lengths, context
        self._bounds = torch.cat([lengths.new_zeros(1), self.last + 1]).int()
        self._groups: list[tuple[int, int, Tensor | None]] = []

    def attend(self, query: Tensor, key: Tensor, value: Tensor, only_last: bool) -> Tensor:
        """With `only_last`, there is one query for each sequence: that of its last token."""
        if query.is_cuda and query.dtype == torch.bfloat16:
            return self._attend_in_one_kernel(query, key, value, only_last)
        return self._attend_by_groups(query, key, value, only_last)

    @torch.compiler.disable
    def _attend_by_groups(self, query: Tensor, key: Tensor, value: Tensor, only_last: bool) -> Tensor:
        groups = self._grouped()
        tokens = [size for size, _, _ in groups]
        queries = [sequences for _, sequences, _ in groups] if only_last else tokens
        query, key, value = (part.transpose(0, 1)[None] for part in (query, key, value))
        outputs = []
        parts = zip(query.split(queries, 2), key.split(tokens, 2), value.split(tokens, 2), groups, strict=True)
        for q, k, v, (_, _, mask) in parts:
            if only_last and mask is not None:
                mask = mask[torch.cat([~mask.diagonal(-1), mask[-1:, -1]])]
            causal = mask is None and not only_last
            if causal and q.dtype == torch.bfloat16 and q.shape[2] > BLOCK:
                outputs.append(BlockedAttention.apply(q[0], k[0], v[0]))
            else:
                outputs.append(scaled_dot_product_attention(q, k, v, mask, is_causal=causal)[0])
        return torch.cat([output.transpose(0, 1) for output in outputs])

    def _attend_in_one_kernel(self, query: Tensor, key: Tensor, value: Tensor, only_last: bool) -> Tensor:
        # The context stands in for the longest sequence, which would cost a synchronisation and a recompilation.
        bounds = torch.arange(len(query) + 1, dtype=torch.int32, device=query.device) if only_last else self._bounds
        arguments = query, key, value, bounds, self._bounds, 1 if only_last else self._context, self._context
        if _HAS_FLASH_ATTN:
            return flash_attn_varlen_func(*arguments, causal=not only_last)
        return varlen_attn(*arguments, window_size=(-1, -1 if only_last else 0))  # type: ignore[return-value]

    def _grouped(self) -> list[tuple[int, int, Tensor | None]]:
        """Each group's tokens and sequences, and its mask if it has several."""
        if not self._groups:
            runs: list[list[int]] = []
            for length in self._lengths.tolist():
                if not runs or sum(runs[-1]) + length > _GROUP_TOKENS:
                    runs.append([])
                runs[-1].append(length)
            for run, owners in zip(runs, self.sequence.split([sum(run) for run in runs]), strict=True):
                self._groups.append((sum(run), len(run), (owners[:, None] == owners).tril() if len(run) > 1 else None))
        return self._groups
