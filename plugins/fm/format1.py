"""The visit pool that `forecast_records` added to the decoder in model format 1. Only stored models have one."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, gelu

from catchfm.data.views.tokens import FIRST_CODE, Tokens
from catchfm.plugins.fm.heads import PERSON_WIDTH, age_and_sex

Embed = Callable[[Tensor], Tensor]

_SUMMARY_WIDTH = 64
_SUMMARY_SCALE = 3
_UNITS = 128
_POOL_DAYS = (120, 400, 3000)
_FEATURES = len(_POOL_DAYS) * _UNITS + PERSON_WIDTH
_EMBEDDING_SCALE = 3  # scales inputs so that one visit reaches the saturating range of 2x / (1 + x)


class VisitPool(nn.Module):
    """Units read each visit's code embeddings, and are summed with weights that fall with time. The sums saturate, so
    that several different signs count for more than one sign repeated."""

    width = _SUMMARY_WIDTH

    def __init__(self, width: int) -> None:
        super().__init__()
        self.units = nn.Linear(width, _UNITS)
        self.mix = nn.Linear(_FEATURES, 2 * _SUMMARY_WIDTH)

    def forward(self, embed: Embed, tokens: Tokens) -> Tensor:
        """(samples, width)."""
        first = tokens.lengths.cumsum(0) - tokens.lengths
        units, days, counts = self._visits(embed, tokens)
        visits = torch.arange(len(days), device=days.device)
        offsets = counts.cumsum(0) - counts
        pools = [
            embedding_bag(visits, units, offsets, mode="sum", per_sample_weights=torch.exp(-days / span))
            for span in _POOL_DAYS
        ]
        sums = torch.cat(pools, 1)  # (rows, pools * units)
        features = torch.cat([2 * sums / (1 + sums), age_and_sex(tokens.ids[first], tokens.ids[first + 1])], 1)
        nonlinear, skip = self.mix(features).chunk(2, 1)
        return _SUMMARY_SCALE * (gelu(nonlinear) + skip)

    def _visits(self, embed: Embed, tokens: Tokens) -> tuple[Tensor, Tensor, Tensor]:
        """(visits, units), the (visits,) days and the (sequences,) numbers of visits. Zeros may follow the visits."""
        is_code = tokens.ids >= FIRST_CODE
        opens = is_code & (~is_code.roll(1) | (tokens.days_before != tokens.days_before.roll(1)))
        visits_so_far = opens.cumsum(0)
        visit = (visits_so_far - 1).clamp(min=0)
        # Only a CPU can count the visits without waiting. Elsewhere there is a row for each token.
        rows = max(int(visits_so_far[-1]), 1) if visits_so_far.is_cpu else len(visits_so_far)
        codes = embed(tokens.ids).float() * is_code[:, None]
        bags = codes.new_zeros(rows, codes.shape[1]).index_add_(0, visit, codes)
        days = visit.new_zeros(rows).index_add_(0, visit, tokens.days_before * opens)
        is_visit = torch.arange(rows, device=visit.device) < visits_so_far[-1]
        counts = visits_so_far[tokens.lengths.cumsum(0) - 1].diff(prepend=visits_so_far.new_zeros(1))
        return self.units(_EMBEDDING_SCALE * bags).relu().float() * is_visit[:, None], days, counts
