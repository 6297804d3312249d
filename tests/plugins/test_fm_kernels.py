"""The decoder's losses against plain fp64, and the choice of its attention kernel."""

import sys
from functools import partial
from types import ModuleType

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from catchfm.config import load_config
from catchfm.plugins.fm.kernels import loss as kernels
from catchfm.plugins.fm.kernels.loss import Softmaxes
from catchfm.plugins.fm.kernels.varlen import working_flash_attn
from catchfm.plugins.fm.output import OutputLayer
from catchfm.runs.plan import sized_model
from tests.plugins.histories import histories_of, random_samples
from tests.plugins.test_fm import randomised

CLASSES, WIDTH = 203, 16
CUDA = pytest.param("cuda", marks=pytest.mark.cuda)
# With clusters of 32 these leave three unused, and reach both ends of the last, which has 21 spare slots.
TARGETS = {"mixed": [0, 31, 32, 63, 64, 192, 202, 5] * 3, "first cluster only": [0, 31, 7], "one token": [202]}


def plain_loss(layer, states, targets):
    """The log of every token's probability, with no padding, chunks or sorting."""
    first, *later = (states @ weight.T for weight in layer.weight.split(layer.cluster_size))
    top = (torch.cat([first, states @ layer.clusters.T], 1) if later else first).log_softmax(1)
    tails = (top[:, layer.cluster_size + n, None] + logits.log_softmax(1) for n, logits in enumerate(later))
    everything = torch.cat([top[:, : layer.cluster_size], *tails], 1)
    torch.testing.assert_close(everything.exp().sum(1), everything.new_ones(len(states)))
    return -everything[torch.arange(len(states)), targets].sum()


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("bf16", [False, True], ids=["fp32", "bf16"])
@pytest.mark.parametrize("fused", [False, True], ids=["eager", "fused"])
@pytest.mark.parametrize("cluster_size", [CLASSES, 32], ids=["exact", "adaptive"])
def test_losses_and_gradients_equal_a_plain_fp64_reference(device, bf16, fused, cluster_size, monkeypatch):
    monkeypatch.setattr(kernels, "chunk_tokens", lambda *_: 10)
    torch.manual_seed(0)
    layer, reference = OutputLayer(CLASSES, WIDTH, cluster_size), OutputLayer(CLASSES, WIDTH, cluster_size).double()
    for weight in layer.parameters():
        # Real logits are far below 0, where a spare slot that was left at 0 would take nearly all the probability.
        weight.data = (0.2 * torch.randn_like(weight) - 0.25).bfloat16().float()
    reference.load_state_dict(layer.state_dict())
    if fused:
        layer.softmaxes = Softmaxes.compiled(partial(torch.compile, dynamic=True) if device == "cuda" else lambda f: f)
    for targets in map(torch.tensor, TARGETS.values()):
        states = (torch.randn(len(targets), WIDTH) / 2 + 1).bfloat16()
        exact, ours = states.double().requires_grad_(), states.float().to(device).requires_grad_()
        expected = plain_loss(reference, exact, targets)
        with torch.autocast(device, torch.bfloat16, enabled=bf16):
            found = layer.to(device)(ours, targets.to(device))
            with torch.no_grad():
                assert layer(ours, targets.to(device)).item() == pytest.approx(found.item(), rel=2e-3)
        pairs = zip(
            [found, *torch.autograd.grad(3 * found, [ours, *layer.parameters()])],
            [expected, *torch.autograd.grad(3 * expected, [exact, *reference.parameters()])],
            strict=True,
        )
        for value, truth in pairs:
            assert (value.cpu() - truth).norm() <= (2e-2 if bf16 else 1e-5) * truth.norm()


def plain_attention(q, k, v, *, cu_seqlens_q, causal, **_):
    lengths = cu_seqlens_q.diff().tolist()
    sequences = zip(*(part.transpose(0, 1).split(lengths, 1) for part in (q, k, v)), strict=True)
    return torch.cat([scaled_dot_product_attention(*each, is_causal=causal) for each in sequences], 1).transpose(0, 1)


def crashes(*_, **__):
    raise RuntimeError("no kernel image is available")


BUILDS = {
    "works": plain_attention,
    "works with a tuple": lambda *inputs, **options: (plain_attention(*inputs, **options), None),
    "crashes": crashes,
    "sees the future": lambda *inputs, **options: plain_attention(*inputs, **options | {"causal": False}),
    "has no backward": lambda *inputs, **options: plain_attention(*inputs, **options).detach(),
    "is only a namespace": None,
}


@pytest.mark.parametrize(
    ("installed", "chosen"),
    [
        ({}, None),
        ({"flash_attn": "works"}, "flash-attn-2"),
        ({"flash_attn": "is only a namespace", "flash_attn.cute": "works with a tuple"}, "flash-attn-4"),
        ({"flash_attn": "works", "flash_attn.cute": "crashes", "flash_attn_interface": "works"}, "flash-attn-3"),
        ({"flash_attn": "is only a namespace", "flash_attn.cute": "has no backward"}, None),
        ({"flash_attn_interface": "sees the future"}, None),
    ],
)
def test_the_newest_flash_attn_that_works_is_chosen(installed, chosen, monkeypatch):
    for name in ("flash_attn", "flash_attn.cute", "flash_attn_interface"):
        module = ModuleType(name) if name in installed else None
        if module and BUILDS[installed[name]]:
            module.flash_attn_varlen_func = BUILDS[installed[name]]
        monkeypatch.setitem(sys.modules, name, module)
    with torch.inference_mode():  # as when scoring
        found = working_flash_attn(torch.device("cpu"), 16)
    assert (found and found[0]) == chosen


@pytest.mark.parametrize("pretraining", [True, False])
def test_the_static_shapes_of_a_gpu_give_the_results_of_a_cpus_exact_ones(pretraining, monkeypatch):
    """The adaptive layer then also groups the first cluster's tokens."""
    model = sized_model(load_config(None, ["model.name=fm", "model.width=16", "model.heads=1"]), 200)
    network = randomised((model.build_pretraining() if pretraining else model.build()).to_empty(device="cpu"))
    tokens = model.on_device(model.view()(histories_of(*random_samples([3, 0, 20, 1], 200))))
    results = []
    for is_cpu in (True, False):
        monkeypatch.setattr(torch.Tensor, "is_cpu", is_cpu, raising=False)
        output = network(tokens, tokens.ids.roll(1)) if pretraining else network(tokens)
        results.append((output, torch.autograd.grad(output.sum(), network.parameters(), materialize_grads=True)))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
