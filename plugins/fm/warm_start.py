"""A warm start for fine-tuning: the head begins as the pretrained forecast that suits the labels best."""

from collections.abc import Callable
from pathlib import Path

import torch
from safetensors import safe_open
from torch.utils.data import default_convert

from catchfm.data.samples import Histories, Samples
from catchfm.data.views.tokens import Tokens
from catchfm.plugins.fm.visit_pool import HazardHead, VisitPoolEncoder
from catchfm.training.hazards import best_output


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

    best = best_output(train, lambda batch: hazards(encoder(table.__getitem__, default_convert(view(batch)))))
    if best is None:
        return []
    output, at_even_odds = best
    return [*hazards.weight[output].tolist(), float(hazards.bias[output] - at_even_odds)]
