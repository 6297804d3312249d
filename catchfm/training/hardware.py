"""What the devices can do."""

import os
from functools import cache
from pathlib import Path
from timeit import repeat

import torch


def has_bf16(device: torch.device) -> bool:
    """Whether the device multiplies bf16 natively. Emulation is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


@cache
def peak_flops(device: torch.device, bf16: bool) -> float:
    """The maker's figure for a GPU that Lightning knows, or else the measured rate of a matrix product."""
    from lightning.fabric.utilities.throughput import get_available_flops

    dtype = torch.bfloat16 if bf16 else torch.float32
    if known := get_available_flops(device, dtype):
        return known
    size = 1024 if device.type == "cpu" else 8192
    matrix = torch.ones(size, size, dtype=dtype, device=device)
    return 2 * size**3 / min(repeat(lambda: (matrix @ matrix)[0, 0].item(), number=1, repeat=3))


def memory_bytes(device: torch.device, processes: int) -> int:
    """The memory of one of this machine's training processes."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    total, container = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), Path("/sys/fs/cgroup/memory.max")
    if container.exists() and (limit := container.read_text().strip()).isdigit():
        total = min(total, int(limit))
    return total // processes
