import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy, scaled_dot_product_attention
from transformers import GPTNeoXConfig, GPTNeoXForCausalLM

from catchfm.config import load_config
from catchfm.data.views.tokens import FIRST_CODE, Tokens
from catchfm.plugins.fm.backbone import Backbone
from catchfm.plugins.fm.heads import NextCodeNetwork, RiskNetwork
from catchfm.plugins.fm.kernels.blocked_attention import BLOCK, BlockedAttention
from catchfm.runs.plan import NHIRD_CODES, sized_model

# Short ones share a masked call on a CPU, and long ones have their own.
LENGTHS = [5, 1, 17, 150, 3]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def randomised(network):
    torch.manual_seed(0)
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.2)
    return network


def tokens_of(lengths, vocabulary_size=63, device="cpu"):
    ids = torch.randint(vocabulary_size, (sum(lengths),), generator=torch.Generator().manual_seed(1))
    positions = torch.cat([torch.arange(length) for length in lengths])
    days = torch.cat([torch.arange(length).flip(0) * 9 for length in lengths])
    return Tokens(*(part.to(device) for part in (ids, positions, days, torch.tensor(lengths))))


def test_logits_loss_and_gradients_equal_hugging_faces():
    ours = randomised(NextCodeNetwork(Backbone(63, layers=2, width=64, heads=2, context=256), cluster_size=63))
    shape = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 256}
    theirs = GPTNeoXForCausalLM(GPTNeoXConfig(vocab_size=63, **shape))
    theirs.gpt_neox.load_state_dict(ours.gpt_neox.state_dict())
    theirs.get_output_embeddings().load_state_dict(ours.embed_out.state_dict())
    tokens = tokens_of(LENGTHS)
    logits = torch.cat([theirs(ids[None]).logits[0] for ids in tokens.ids.split(LENGTHS)])
    torch.testing.assert_close(ours.gpt_neox(tokens) @ ours.embed_out.weight.T, logits, atol=1e-5, rtol=1e-4)

    targets = tokens.ids.roll(1)
    loss, expected = ours(tokens, targets), cross_entropy(logits, targets, reduction="sum")
    torch.testing.assert_close(loss, expected)
    (loss / 7 + expected / 7).backward()
    for name, weight in theirs.gpt_neox.named_parameters():
        torch.testing.assert_close(ours.gpt_neox.get_parameter(name).grad, weight.grad, atol=1e-4, rtol=1e-3)


def test_blocked_attention_equals_torchs():
    inputs = [torch.randn(2, 2 * BLOCK + 5, 8, dtype=torch.float32, requires_grad=True) for _ in range(3)]
    ours, theirs = BlockedAttention.apply(*inputs), scaled_dot_product_attention(*inputs, is_causal=True)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(output.sin().sum(), inputs) for output in (ours, theirs)))


def test_the_last_block_may_skip_all_but_the_last_token():
    backbone, tokens = randomised(Backbone(63, 2, 32, 2, 256)), tokens_of(LENGTHS)
    torch.testing.assert_close(backbone(tokens, only_last=True), backbone(tokens)[tokens.lengths.cumsum(0) - 1])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "head",
    [
        lambda b: NextCodeNetwork(b, 63),
        lambda b: NextCodeNetwork(b, 16),
        lambda b: RiskNetwork(b, []),
        lambda b: RiskNetwork(b, [30]),
    ],
)
def test_bf16_follows_fp32(device, head):
    """On a GPU this holds the variable-length kernel to the plain attention that fp32 uses."""
    network, tokens = randomised(head(Backbone(63, 2, 64, 2, 256))).to(device), tokens_of(LENGTHS, device=device)
    inputs = (tokens, tokens.ids.roll(1)) if isinstance(network, NextCodeNetwork) else (tokens,)
    results = []
    for bf16 in (False, True):
        with torch.autocast(device, torch.bfloat16, enabled=bf16):
            value = network(*inputs)
        results.append((value, torch.cat([g.ravel() for g in torch.autograd.grad(value.sum(), network.parameters())])))
    for exact, rounded in zip(*results, strict=True):
        assert (exact - rounded).norm() < 0.05 * exact.norm()


TABLE_15 = {"70m": 10071, "120m": 6247, "160m": 4800, "260m": 3252, "350m": 2421, "410m": 2147, "720m": 1302}
TABLE_15 |= {"1b": 964, "1.2b": 818, "1.4b": 710, "2.1b": 486, "2.8b": 382}


@pytest.mark.parametrize(("size", "steps"), TABLE_15.items())
def test_a_budget_gives_the_papers_steps(size, steps):
    config = load_config(f"fm_{size}", ["pretrain.flops=1e18"])
    assert sized_model(config, NHIRD_CODES - FIRST_CODE).steps(config.pretrain, 1e9) == steps


@pytest.mark.parametrize("output_layer", ["exact", "adaptive"])
def test_the_flops_done_are_those_that_torch_counts(output_layer):
    from torch.utils.flop_counter import FlopCounterMode

    config = load_config("fm_tiny", ["model.width=16", "model.heads=1", f"model.output_layer={output_layer}"])
    model = sized_model(config, 256 - FIRST_CODE)
    network, tokens = randomised(model.build_pretraining().to_empty(device="cpu")), tokens_of([3, 2], 256)
    with FlopCounterMode(display=False) as counter:
        network(tokens, tokens.ids).backward()
    # The counter sees no attention on a CPU, which is small here, and sees the output layer's spare columns.
    np.testing.assert_allclose(model.flops(tokens, tokens.ids), counter.get_total_flops(), rtol=0.15)
