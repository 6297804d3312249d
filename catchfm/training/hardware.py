"""What the devices can do."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from timeit import repeat
from typing import Self

import torch
from lightning import Trainer

# Dense bf16 FLOP/s, from NVIDIA's data sheets, of GPUs whose names Lightning does not know.
_PEAK_FLOPS = {"H200 NVL": 835.5e12, "H200": 989.5e12}
# The rest is left for the CUDA context, NCCL's buffers and the allocator's slack.
USABLE_SHARE = 0.85
_MAX_WORKERS = 4


@dataclass(frozen=True)
class Devices:
    """The devices of a phase, which are taken to be alike."""

    accelerator: str = "cpu"
    count: int = 1
    shards: int = 1  # the devices that one copy of the weights is spread over
    bf16: bool = False
    memory_bytes: int = 0  # of each
    per_node: int = 1

    @classmethod
    def of(cls, trainer: Trainer) -> Self:
        device = trainer.strategy.root_device
        return cls(
            accelerator=device.type,
            count=trainer.num_devices * trainer.num_nodes,
            shards=getattr(trainer.strategy, "shards", 1),
            bf16=trainer.precision == "bf16-mixed",
            memory_bytes=memory_bytes(device, trainer.num_devices),
            per_node=trainer.num_devices,
        )

    @classmethod
    def single(cls, device: torch.device) -> Self:
        """One device, in fp32."""
        return cls(device.type, memory_bytes=memory_bytes(device, 1))

    @property
    def is_cpu(self) -> bool:
        return self.accelerator == "cpu"

    @property
    def value_bytes(self) -> int:
        """The size of one activation."""
        return 2 if self.bf16 else 4

    @property
    def workers(self) -> int:
        """Loader processes for each device. On a CPU they would only take its cores."""
        if self.is_cpu:
            return 0
        cores_per_device = len(os.sched_getaffinity(0)) // self.per_node
        return min(_MAX_WORKERS, max(cores_per_device - 1, 0))


def has_bf16(device: torch.device) -> bool:
    """Whether the device multiplies bf16 natively. Emulation is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if device.type == "cpu":
        capabilities = torch.cpu.get_capabilities()
        return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_tile"))
    return False


@cache
def peak_flops(device: torch.device, bf16: bool) -> float:
    """The maker's figure for a known GPU, or else the measured rate of a matrix product."""
    from lightning.fabric.utilities.throughput import get_available_flops

    dtype = torch.bfloat16 if bf16 else torch.float32
    if device.type == "cuda" and bf16:
        for name, peak in _PEAK_FLOPS.items():
            if name in torch.cuda.get_device_name(device):
                return peak
    if known := get_available_flops(device, dtype):
        return known
    size = 1024 if device.type == "cpu" else 8192
    matrix = torch.ones(size, size, dtype=dtype, device=device)
    seconds = min(repeat(lambda: (matrix @ matrix)[0, 0].item(), number=1, repeat=3))
    return 2 * size**3 / seconds


@cache
def memory_bytes(device: torch.device, processes: int) -> int:
    """The memory of one of this machine's training processes."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    container = Path("/sys/fs/cgroup/memory.max")
    if container.exists() and (limit := container.read_text().strip()).isdigit():
        total = min(total, int(limit))
    return total // processes
