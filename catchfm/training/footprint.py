"""The weights and memory that a decoder's phase needs, worked out without allocating it."""

from math import ceil
from typing import NamedTuple

import torch
from torch import nn

from catchfm.training.gradient import Decoder, Phase


class Footprint(NamedTuple):
    weights: int
    bytes_per_device: int


def footprint(model: Decoder, phase: Phase, devices: int, bf16: bool) -> Footprint:
    """The peak of live tensors, when every sequence fills the context."""
    with torch.device("meta"):
        network = model.network_for(phase)
    config, value_bytes = phase.config, 2 if bf16 else 4
    weights, trained = _size(network), sum(weight.numel() for weight in network.parameters() if weight.requires_grad)
    blocks, tables = ([_size(part) for part in parts(network)] for parts in (model.blocks, model.tables))
    largest = max([*blocks, *tables, weights - sum(blocks) - sum(tables)])

    # Weights, gradients and Adam's two moments. Fine-tuning also keeps the best weights so far.
    states = 4 * (weights + trained * (3 if phase.pretraining else 4)) // devices
    sequences = min(config.micro_batch_size or config.batch_size, ceil(config.batch_size / devices))
    activations = model.activation_bytes(sequences * model.record_view().context, phase, value_bytes)
    if devices > 1:
        # The output layer is gathered, and gets its fp32 gradient, while all the activations are still held.
        # The embedding gets its gradient last, when they are gone.
        busiest = largest if phase.pretraining else max(blocks, default=0)
        passing = max(activations + busiest * (4 + 2 * value_bytes), largest * (4 + value_bytes))
    else:
        casts = 2 * sum(blocks) * (bf16 and not config.activation_checkpointing)
        passing = max(activations + casts + 4 * largest * phase.pretraining, 4 * largest)
    return Footprint(weights, states + passing)


def _size(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())
