"""Spreads a network that was written for one device over the ranks, with FSDP2."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from safetensors import safe_open
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.utils.checkpoint import checkpoint

from catchfm.training.config import PhaseConfig


def lay_out(
    network: nn.Module,
    *,
    blocks: list[nn.Module],
    tables: list[nn.Module],
    initialise: Callable[[str, nn.Module], None],
    weights: Path | None,
    config: PhaseConfig,
    mesh: DeviceMesh | None,
    device: torch.device,
    bf16: bool,
) -> None:
    """Fill and shard the network one part at a time.

    No rank ever holds more than one whole part, and the values do not depend on the number of ranks.
    """
    if mesh is not None and device.type == "cuda":
        nn.SyncBatchNorm.convert_sync_batchnorm(network)
    for block in blocks:
        if config.activation_checkpointing:
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)
        if device.type == "cuda" if config.compile is None else config.compile:
            block.forward = torch.compile(block.forward)
    unfilled = {module: name for name, module in network.named_modules()}
    with safe_open(weights, "pt") if weights else nullcontext() as saved:
        for part in (*tables, *blocks, network):
            for module in filter(unfilled.__contains__, part.modules()):
                _fill(unfilled.pop(module), module, initialise, saved)
            if mesh is not None:
                from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

                # What is left at the top, such as norms and heads, stays in fp32.
                dtype = torch.bfloat16 if bf16 and part is not network else None
                policy = MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
                fully_shard(part, mesh=mesh, mp_policy=policy)


def clip_gradients(network: nn.Module, most: float) -> float:
    """Scale the gradients down to that norm, unless it is 0, and return the norm that they had."""
    total = nn.utils.get_total_norm([weight.grad for weight in network.parameters() if weight.grad is not None])
    norm = _whole(total).item()
    if 0 < most < norm:
        nn.utils.clip_grads_with_norm_(network.parameters(), most, total)
    return norm


def gather_weights(network: nn.Module) -> dict[str, Tensor]:
    """Whole weights on the first rank's CPU, and nothing on the other ranks."""
    first = not dist.is_initialized() or dist.get_rank() == 0
    whole = ((name, _whole(value)) for name, value in network.state_dict().items())
    return {name: value.to("cpu", copy=True).contiguous() for name, value in whole if first}


def share_buffers(network: nn.Module) -> None:
    """Give all ranks the first one's running statistics, which differ where batch norm is not synchronised."""
    for buffer in network.buffers() if dist.is_initialized() else ():
        dist.broadcast(buffer, 0)


def reshard(network: nn.Module) -> None:
    """Let go of the whole weights that a forward pass with no backward leaves at the top of a sharded network."""
    if hasattr(network, "reshard"):
        network.reshard()  # type: ignore[operator]


def _whole(tensor: Tensor) -> Tensor:
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


@torch.no_grad()
def _fill(name: str, module: nn.Module, initialise: Callable[[str, nn.Module], None], saved: Any) -> None:
    if any(weight.is_meta for weight in module.parameters(recurse=False)):
        initialise(name, module.to_empty(device="cpu", recurse=False))
    names = set(saved.keys()) if saved else set()
    for key, weight in module.named_parameters(name, recurse=False):
        if key in names:
            # A grown vocabulary has further rows, which keep their fresh values.
            value = saved.get_tensor(key)
            weight[: len(value)] = value
