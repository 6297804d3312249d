"""Spreads a network that was written for one device over the ranks, with FSDP2."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from lightning import Trainer
from lightning.pytorch.strategies import ModelParallelStrategy
from safetensors import safe_open
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

from catchfm.base.rank_watch import watch_children, watch_parent


class ShardingStrategy(ModelParallelStrategy):
    """Each of `replicas` copies of the weights is spread over `shards` neighbouring ranks."""

    def __init__(self, replicas: int, shards: int) -> None:
        # Lightning only builds the mesh, under its own names for the two axes. No tensor is split for computing.
        super().__init__(data_parallel_size=replicas, tensor_parallel_size=shards)
        self.replicas = replicas
        self.shards = shards
        watch_parent()

    def setup_environment(self) -> None:
        """Lightning has just started any further ranks. Its own watch on them kills this process without a word."""
        watch_children(getattr(self.launcher, "procs", ()))
        super().setup_environment()

    @property
    def fsdp_mesh(self) -> DeviceMesh:
        return self.device_mesh if self.replicas > 1 else self.device_mesh["tensor_parallel"]


def initialise_and_apply_fsdp(
    network: nn.Module,
    *,
    blocks: list[nn.Module],
    tables: list[nn.Module],
    initialise: Callable[[str, nn.Module], None],
    weights: Path | None,
    mesh: DeviceMesh | None,
    bf16: bool,
) -> None:
    """Fill and shard the network one part at a time.

    No rank ever holds more than one whole part, and the values do not depend on the number of ranks.
    """
    if mesh is not None and mesh.device_type == "cuda":
        nn.SyncBatchNorm.convert_sync_batchnorm(network)
    unfilled = {module: name for name, module in network.named_modules()}
    with safe_open(weights, "pt") if weights else nullcontext() as saved:
        for part in (*tables, *blocks, network):
            for module in part.modules():
                if module in unfilled:
                    _fill(unfilled.pop(module), module, initialise, saved)
            if mesh is not None:
                from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

                # What is left at the top, such as norms and heads, stays in fp32.
                dtype = torch.bfloat16 if bf16 and part is not network else None
                policy = MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
                fully_shard(part, mesh=mesh, mp_policy=policy)


def sync_gradients(network: nn.Module, *, within_replica: bool, across_replicas: bool) -> None:
    """Say which reductions the next backward pass of a sharded network makes. The others wait for a later one."""
    if hasattr(network, "set_requires_gradient_sync"):
        network.set_requires_gradient_sync(within_replica)  # type: ignore[operator]
        network.set_requires_all_reduce(across_replicas)  # type: ignore[operator]


def clip_gradients(network: nn.Module, max_norm: float) -> Tensor:
    """Scale the gradients down to that norm, unless it is 0, and return the norm that they had, on the device."""
    gradients = [weight.grad for weight in network.parameters() if weight.grad is not None]
    norm = _unsharded(nn.utils.get_total_norm(gradients))
    known_to_be_within = norm.is_cpu and norm <= max_norm  # only a CPU can tell without waiting
    if max_norm and not known_to_be_within:
        nn.utils.clip_grads_with_norm_(network.parameters(), max_norm, norm)
    return norm


def all_reduce_sum(trainer: Trainer, values: Tensor | list[float]) -> list[float]:
    """Every rank must call this. The host waits for the device."""
    tensor = torch.as_tensor(values, dtype=torch.float64, device=trainer.strategy.root_device)
    return trainer.strategy.reduce(tensor, reduce_op="sum").tolist()


def gather_weights(network: nn.Module) -> dict[str, Tensor]:
    """Whole weights on the first rank's CPU, and nothing on the other ranks."""
    is_first_rank = not dist.is_initialized() or dist.get_rank() == 0
    weights = {}
    for name, value in network.state_dict().items():
        whole = _unsharded(value)  # an all-gather, in which every rank takes part
        if is_first_rank:
            weights[name] = whole.to("cpu", copy=True).contiguous()
    return weights


def share_buffers(network: nn.Module) -> None:
    """Give all ranks the first one's running statistics, which differ where batch norm is not synchronised."""
    if dist.is_initialized():
        for buffer in network.buffers():
            dist.broadcast(buffer, 0)


def reshard(network: nn.Module) -> None:
    """Let go of the whole weights that a forward pass with no backward leaves at the top of a sharded network."""
    if hasattr(network, "reshard"):
        network.reshard()  # type: ignore[operator]


def _unsharded(tensor: Tensor) -> Tensor:
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


@torch.no_grad()
def _fill(name: str, module: nn.Module, initialise: Callable[[str, nn.Module], None], saved: Any) -> None:
    """Initialise a module that was built on the meta device, then copy in any saved weights of the same names."""
    if any(weight.is_meta for weight in module.parameters(recurse=False)):
        initialise(name, module.to_empty(device="cpu", recurse=False))
    names = set(saved.keys()) if saved else set()
    for key, weight in module.named_parameters(name, recurse=False):
        if key in names:
            # A grown vocabulary has further rows, which keep their fresh values.
            value = saved.get_tensor(key)[: len(weight)]  # a hazard head may have fewer outcomes than before
            weight[: len(value)] = value
