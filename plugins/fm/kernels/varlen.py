"""The choice of a variable-length attention kernel: the newest flash-attn that works here, or else torch's own."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention

from catchfm.base.progress import console

# It takes q, k and v, then flash-attn's keywords: cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k and causal.
VarlenKernel = Callable[..., Tensor]

_FLASH_MODULES = {
    "flash-attn-4": "flash_attn.cute",
    "flash-attn-3": "flash_attn_interface",
    "flash-attn-2": "flash_attn",
}
_TRIAL_LENGTHS = [3, 150]


@cache
def varlen_kernel(device: torch.device, dtype: torch.dtype, head_width: int) -> tuple[str, VarlenKernel | None]:
    """Its name, and the kernel. There is none for a CPU or for fp32."""
    if device.type == "cpu" or dtype != torch.bfloat16:
        return "grouped", None
    return working_flash_attn(device, head_width) or ("torch-varlen", _torch_varlen)


def working_flash_attn(device: torch.device, head_width: int) -> tuple[str, VarlenKernel] | None:
    """Each build supports only some GPUs, head widths and versions of torch, so each is tried before it is used."""
    for name, module in _FLASH_MODULES.items():
        try:
            kernel = partial(_first_output, import_module(module).flash_attn_varlen_func)
            _check_kernel(kernel, device, head_width)
        except Exception as error:  # a broken build may raise anything
            is_absent = isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")
            if not is_absent:
                console.print(f"{name} does not work here ({type(error).__name__}), and is not used.")
            continue
        try:
            _check_kernel(torch.compile(kernel, backend="aot_eager", fullgraph=True), device, head_width)
        except Exception:
            return name, torch.compiler.disable(kernel)  # a compiled block then calls it as it is
        return name, kernel
    return None


def _torch_varlen(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    causal: bool,
) -> Any:
    window = (-1, 0) if causal else (-1, -1)
    return varlen_attn(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, window_size=window)


def _first_output(function: Callable[..., Any], *inputs: Tensor, **options: Any) -> Tensor:
    """Some versions also return the log-sum-exp."""
    output = function(*inputs, **options)
    return output[0] if isinstance(output, tuple) else output


def _check_kernel(kernel: VarlenKernel, device: torch.device, head_width: int) -> None:
    """Raise unless the kernel's output and gradients are those of plain attention."""
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast(device.type, enabled=False):
        drawn = torch.randn(3, sum(_TRIAL_LENGTHS), 2, head_width, generator=torch.Generator().manual_seed(0))
        inputs = drawn.to(device, torch.bfloat16).requires_grad_()
        cu_seqlens = torch.tensor([0, *_TRIAL_LENGTHS], device=device).cumsum(0).int()
        longest = max(_TRIAL_LENGTHS)
        options = {
            "cu_seqlens_q": cu_seqlens,
            "cu_seqlens_k": cu_seqlens,
            "max_seqlen_q": longest,
            "max_seqlen_k": longest,
        }
        found = kernel(*inputs, **options, causal=True).float()
        sequences = inputs.float().transpose(1, 2).split(_TRIAL_LENGTHS, 2)
        expected = torch.cat([scaled_dot_product_attention(q, k, v, is_causal=True) for q, k, v in sequences], 1)
        results = [(out, *torch.autograd.grad(out.sin().sum(), inputs)) for out in (found, expected.transpose(0, 1))]
    torch.testing.assert_close(*results, atol=0.1, rtol=0.1)
