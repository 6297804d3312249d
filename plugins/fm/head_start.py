"""Where fine-tuning starts: at the pretrained forecast that suits the labels best."""

from collections.abc import Callable
from math import ceil, log
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from torch.nn.functional import logsigmoid
from torch.utils.data import default_convert

from catchfm.data.samples import Histories, Samples
from catchfm.data.views.tokens import Tokens
from catchfm.plugins.fm.outlook import Forecast, Outlook

_CONTROLS_PER_CASE, _MOST_CASES = 10, 3000


@torch.no_grad()
def best_forecast(weights: Path, view: Callable[[Histories], Tokens], train: Samples) -> list[float]:
    """Its weights on the summary, then its bias at even odds. Empty if luck could explain its lead."""
    with safe_open(weights, "pt") as saved:
        if "forecast.weight" not in set(saved.keys()):
            return []
        table = saved.get_tensor("gpt_neox.embed_in.weight")
        outlook, forecast = Outlook(table.shape[1]).eval(), Forecast()
        for prefix, module in {"outlook": outlook, "forecast": forecast}.items():
            module.load_state_dict({name: saved.get_tensor(f"{prefix}.{name}") for name in module.state_dict()})

    rows = train.thinned(_CONTROLS_PER_CASE, np.random.default_rng(0))
    step = ceil(train.labels.sum() / _MOST_CASES)
    cases, controls = (
        torch.cat([forecast(outlook(table.__getitem__, default_convert(view(batch)))) for batch in part.batches()])
        for part in (train[rows[train.labels[rows] == label][::step]] for label in (True, False))
    )
    usual = controls.logsumexp(0) - log(len(controls))
    gains = len(cases) * (logsigmoid(cases - usual).mean(0) + logsigmoid(usual - controls).mean(0) + log(4))
    best = int(gains.argmax())
    if gains[best] < log(len(gains)):
        return []
    return [*forecast.weight[best].tolist(), float(forecast.bias[best] - usual[best])]
