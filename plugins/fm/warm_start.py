"""A warm start for fine-tuning: the head begins as the pretrained forecast that suits the labels best."""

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
from catchfm.plugins.fm.visit_pool import HazardHead, VisitPoolEncoder

_CONTROLS_PER_CASE = 10
_MAX_CASES = 3000


@torch.no_grad()
def best_forecast(weights: Path, view: Callable[[Histories], Tokens], train: Samples) -> list[float]:
    """Its weights on the summary, then its bias at even odds. Empty if luck could explain its lead."""
    with safe_open(weights, "pt") as saved:
        if "forecast.weight" not in set(saved.keys()):
            return []
        table = saved.get_tensor("gpt_neox.embed_in.weight")
        encoder = VisitPoolEncoder(table.shape[1]).eval()
        hazards = HazardHead()
        for prefix, module in {"outlook": encoder, "forecast": hazards}.items():
            module.load_state_dict({name: saved.get_tensor(f"{prefix}.{name}") for name in module.state_dict()})

    rows = train.downsample_negatives(_CONTROLS_PER_CASE, np.random.default_rng(0))
    stride = ceil(train.labels.sum() / _MAX_CASES)

    def log_rates(label: bool) -> torch.Tensor:
        """(samples with that label, forecasts)."""
        samples = train[rows[train.labels[rows] == label][::stride]]
        inputs = (default_convert(view(batch)) for batch in samples.batches())
        return torch.cat([hazards(encoder(table.__getitem__, tokens)) for tokens in inputs])

    cases = log_rates(True)
    controls = log_rates(False)
    usual = controls.logsumexp(0) - log(len(controls))  # the log of the controls' mean rate
    # Each forecast's log-likelihood as a classifier of balanced classes, less that of a coin.
    gains = len(cases) * (logsigmoid(cases - usual).mean(0) + logsigmoid(usual - controls).mean(0) + log(4))
    best = int(gains.argmax())
    if gains[best] < log(len(gains)):
        return []
    return [*hazards.weight[best].tolist(), float(hazards.bias[best] - usual[best])]
