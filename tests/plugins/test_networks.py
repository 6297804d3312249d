"""Each network against a plain loop over one patient's visits, in values and in gradients."""

import numpy as np
import pytest
import torch
from torch.utils.data import default_convert

from catchfm.config import load_config
from catchfm.data.views.tokens import FIRST_CODE
from catchfm.errors import UserError
from catchfm.runs.fit import new_model
from tests.plugins.histories import histories_of, random_samples, vocabulary_of

SAMPLES = random_samples([3, 0, 25, 1, 12, 12], codes=10)
CHOSEN = [4, 1, 9, 2, 7]


def model_of(name, *overrides):
    model = new_model(load_config(name, overrides), vocabulary_of(map(str, range(9))))
    model.features = {"codes": CHOSEN}
    torch.manual_seed(0)
    model.network = model.build().eval()
    for weight in model.network.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    return model


def embedded(model, sample):
    """One sample's bags as (days before, summed embedding, size). Codes that were not chosen share one row."""
    visits, table = model.view()(histories_of(sample)), model.network.bags.weight
    own = {FIRST_CODE + code: FIRST_CODE + 1 + place for place, code in enumerate(CHOSEN)}
    bags = (
        [own.get(token, min(token, FIRST_CODE)) for token in bag] for bag in np.split(visits.ids, visits.sizes.cumsum())
    )
    return [(float(day), table[bag].sum(0), len(bag)) for day, bag in zip(visits.days_before, bags, strict=False)]


def ago(days):
    return torch.tensor([days / 365, np.log1p(days) / 2 - 2], dtype=torch.float32)


def retain(net, visits):
    """Steps 1 to 5 of the paper."""
    g = h = torch.zeros(net.alpha.in_features)
    e, weighted = [], []
    for days, v, _ in reversed(visits):
        timed = torch.cat([v, ago(days)])
        g, h = net.alpha_gru(timed, g), net.beta_gru(timed, h)
        e.append(net.alpha(g))
        weighted.append(torch.tanh(net.beta(h)) * v)
    return net.score(sum(alpha * term for alpha, term in zip(torch.cat(e).softmax(0), weighted, strict=True)))


def stagenet(net, visits):
    levels, size, window = net.levels, net.score.in_features, net.window
    h = c = torch.zeros(size)
    states, variations, before = [h] * window, [torch.zeros(())] * window, visits[0][0]
    for days, v, _ in visits:
        gates = net.input(torch.cat([v, torch.tensor([before - days]).log1p() / 4, ago(days)])) + net.recurrent(h)
        master_f = gates[:levels].softmax(0).cumsum(0).repeat_interleave(size // levels)
        master_i = gates[levels : 2 * levels].softmax(0).flip(0).cumsum(0).flip(0).repeat_interleave(size // levels)
        f, i, o, new = gates[2 * levels :].chunk(4)
        w, new = master_f * master_i, new.tanh()
        c = w * (f.sigmoid() * c + i.sigmoid() * new) + (master_f - w) * c + (master_i - w) * new
        h, before = o.sigmoid() * c.tanh(), days
        states.append(h)
        variations.append(1 - master_f.mean())
    weighted = torch.stack(states[-window:]) * torch.stack(variations[-window:]).cumsum(0).softmax(0)[:, None]
    kernel = net.convolution.weight.view(size, window, size).transpose(1, 2)
    u = torch.conv1d(weighted.T, kernel, net.convolution.bias)[:, 0]
    return net.score(u * net.theme[2](net.theme[0](weighted.mean(0)).relu()).sigmoid() + h)


def deepffm(net, periods):
    fields = [(total / max(size, 1) ** 0.5).view(len(periods), -1) for _, total, size in periods]
    linear = [field[own, :1] for own, field in enumerate(fields)]
    pairs = [fields[a][b, 1:] * fields[b][a, 1:] for a in range(len(fields)) for b in range(a + 1, len(fields))]
    return sum(linear) + sum(pair.sum() for pair in pairs) + net.deep(torch.cat(linear + pairs))


@pytest.mark.parametrize(
    ("loop", "overrides"),
    [
        (retain, ["model.width=8"]),
        (stagenet, ["model.width=8", "model.level_width=6", "model.window=5"]),
        (deepffm, []),
    ],
)
def test_equals_a_plain_loop(loop, overrides):
    model = model_of(loop.__name__, *overrides)
    ours = model.network(default_convert(model.view()(histories_of(*SAMPLES))))
    plain = torch.cat([loop(model.network, embedded(model, sample)) for sample in SAMPLES])
    torch.testing.assert_close(ours, plain, rtol=1e-4, atol=1e-5)
    gradients = (torch.autograd.grad(each.square().sum(), list(model.network.parameters())) for each in (ours, plain))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["retain", "stagenet", "deepffm", "convbert"])
def test_scores_stay_in_fp32_under_bf16(name):
    model = model_of(name)
    with torch.autocast("cpu", torch.bfloat16):
        scores = model.network(default_convert(model.view()(histories_of(*SAMPLES))))
    scores.sum().backward()
    assert scores.dtype == torch.float32
    assert all(weight.grad.isfinite().all() for weight in model.network.parameters())


@pytest.mark.parametrize(
    ("name", "override"),
    [
        ("retain", "visits=0"),
        ("stagenet", "dropout=1"),
        ("deepffm", "edges_days=[0]"),
        ("convbert", "kernel=4"),
        ("lumic", "dropout=2"),
        ("xgboost", "windows_days=[30,30]"),
        ("lightgbm", "rounds=0"),
        ("knn", "estimator=svm"),
    ],
)
def test_a_bad_setting_is_refused_by_name(name, override):
    with pytest.raises(UserError, match=override.partition("=")[0]):
        load_config(name, [f"model.{override}"])
