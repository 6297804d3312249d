"""The GPT-NeoX decoder on packed tokens: parallel residual, rotary positions on a quarter of each head, biases, GELU.

Weights have Hugging Face's names and layout.
"""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from catchfm.data.views.tokens import Tokens
from catchfm.plugins.fm.kernels.attention import Packing, attention
from catchfm.plugins.fm.kernels.loss import compute_dtype

ROTARY_SHARE = 0.25
ROTARY_BASE = 10_000
MLP_RATIO = 4
LAYER_NORM_EPS = 1e-5


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query_key_value = nn.Linear(width, 3 * width)
        self.dense = nn.Linear(width, width)

    def forward(self, states: Tensor, cos_sin: Tensor, packing: Packing, only_last: bool) -> Tensor:
        """(tokens, width) to the same, or with `only_last` to (sequences, width)."""
        query, key, value = self.query_key_value(states).unflatten(-1, (self.heads, 3, -1)).unbind(2)
        if only_last:
            query = _apply_rotary(query[packing.last], cos_sin[:, packing.last])
        else:
            query = _apply_rotary(query, cos_sin)
        key = _apply_rotary(key, cos_sin)
        return self.dense(attention(query, key, value, packing, only_last).flatten(1))


class DecoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.input_layernorm = nn.LayerNorm(width, LAYER_NORM_EPS)
        self.post_attention_layernorm = nn.LayerNorm(width, LAYER_NORM_EPS)
        self.attention = Attention(width, heads)
        up = nn.Linear(width, MLP_RATIO * width)
        down = nn.Linear(MLP_RATIO * width, width)
        self.mlp = nn.Sequential(OrderedDict(dense_h_to_4h=up, act=nn.GELU(), dense_4h_to_h=down))

    def forward(self, states: Tensor, cos_sin: Tensor, packing: Packing, only_last: bool) -> Tensor:
        attended = self.attention(self.input_layernorm(states), cos_sin, packing, only_last)
        if only_last:
            states = states[packing.last]
        return states + (attended + self.mlp(self.post_attention_layernorm(states)))


class Backbone(nn.Module):
    def __init__(self, vocabulary_size: int, layers: int, width: int, heads: int, context: int) -> None:
        super().__init__()
        self.context = context
        self.head_width = width // heads
        self.rotary_width = int(self.head_width * ROTARY_SHARE)
        self.embed_in = nn.Embedding(vocabulary_size, width)
        self.layers = nn.ModuleList(DecoderLayer(width, heads) for _ in range(layers))
        self.final_layer_norm = nn.LayerNorm(width, LAYER_NORM_EPS)

    def forward(self, tokens: Tokens, only_last: bool = False) -> Tensor:
        """(tokens, width), or with `only_last` each sequence's last state, which spares most of the last block."""
        packing = Packing(tokens.lengths, self.context, self.head_width, compute_dtype(self.embed_in.weight))
        steps = torch.arange(0, self.rotary_width, 2, device=tokens.ids.device)
        angles = tokens.positions[:, None, None] / ROTARY_BASE ** (steps / self.rotary_width)
        cos_sin = torch.stack([angles.cos(), angles.sin()])  # (2, tokens, 1, rotary width / 2)
        states = self.embed_in(tokens.ids)
        for block in self.layers:
            states = block(states, cos_sin, packing, only_last and block is self.layers[-1])
        return self.final_layer_norm(states)


def _apply_rotary(heads: Tensor, cos_sin: Tensor) -> Tensor:
    """`heads` is (tokens, heads, head width)."""
    cos, sin = cos_sin.to(heads.dtype)
    half = int(heads.shape[-1] * ROTARY_SHARE) // 2  # from the weights' shape, which a compiler knows to be fixed
    first, second, rest = heads.split([half, half, heads.shape[-1] - 2 * half], -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin, rest], -1)
