"""A summary of a history's visits, pretrained to forecast first diagnoses as MOTOR is (arXiv 2301.03150)."""

from collections.abc import Callable
from functools import cache
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, gelu

from catchfm.data.views.tokens import FIRST_AGE, FIRST_CODE, FIRST_SEX, Tokens
from catchfm.plugins.fm.time_to_event import CANCERS, OUTCOMES, TimeToEventBatch

Embed = Callable[[Tensor], Tensor]

SUMMARY_WIDTH = 64
PERSON_WIDTH = 3
_UNITS = 128
_POOL_DAYS = (120, 400, 3000)
_FEATURES = len(_POOL_DAYS) * _UNITS + PERSON_WIDTH
_DROPOUT = 0.2
_MASKS = 1021
_EMBEDDING_SCALE = 3  # scales inputs so that one visit reaches the saturating range of 2x / (1 + x)
_PERIODS_DAYS = list(pairwise((0, 182, 365, 730)))
_USUAL_LOG_RATE = -5.5  # of a first diagnosis, in a year
_CANCER_WEIGHT = 4


def age_and_sex(age_ids: Tensor, sex_ids: Tensor) -> Tensor:
    """(samples, 3): decades from 60, their square and sex, each 0 if unknown."""
    age = age_ids - FIRST_AGE
    sex = sex_ids - FIRST_SEX
    decades = (age.clamp(max=20) / 2 - 6) * (age >= 0)
    return torch.stack([decades, decades**2 / 8, ((sex == 2).float() - (sex == 1).float()) / 2], 1)


class VisitPoolEncoder(nn.Module):
    """Units read each visit's code embeddings, and are summed with weights that fall with time. The sums saturate, so
    that several different signs count for more than one sign repeated."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.units = nn.Linear(width, _UNITS)
        self.mix = nn.Linear(_FEATURES, 2 * SUMMARY_WIDTH)

    def forward(self, embed: Embed, inputs: Tokens | TimeToEventBatch) -> Tensor:
        """(samples, SUMMARY_WIDTH), or a row for each day of a forecast."""
        tokens = inputs.tokens if isinstance(inputs, TimeToEventBatch) else inputs
        first = tokens.lengths.cumsum(0) - tokens.lengths
        age = tokens.ids[first]
        sex = tokens.ids[first + 1]
        units, days, counts = self._visits(embed, tokens)
        visits = torch.arange(len(days), device=days.device)
        if isinstance(inputs, TimeToEventBatch):
            # Each forecast pools the visits before its own day.
            visits = inputs.visits
            counts = inputs.visit_counts
            age = inputs.age_id
            sex = sex[inputs.record]
            days = days[visits] - inputs.days_before.repeat_interleave(counts, output_size=len(visits))
        offsets = counts.cumsum(0) - counts
        pools = [
            embedding_bag(visits, units, offsets, mode="sum", per_sample_weights=torch.exp(-days / span))
            for span in _POOL_DAYS
        ]
        sums = torch.cat(pools, 1)  # (rows, pools * units)
        features = torch.cat([2 * sums / (1 + sums), age_and_sex(age, sex)], 1)
        if isinstance(inputs, TimeToEventBatch) and self.training:
            features = features * _dropout_masks(features.device)[inputs.days_before % _MASKS]
        nonlinear, skip = self.mix(features).chunk(2, 1)
        return gelu(nonlinear) + skip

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


class HazardHead(nn.Linear):
    """From a summary, the log-rate of each first diagnosis in each of the coming periods."""

    def __init__(self) -> None:
        super().__init__(SUMMARY_WIDTH, len(_PERIODS_DAYS) * OUTCOMES)

    def summed_loss(self, summaries: Tensor, batch: TimeToEventBatch) -> Tensor:
        """The negative log-likelihood of piecewise constant rates. A record's end censors, and a cancer counts more."""
        onsets = batch.onsets[batch.record]  # (forecasts, outcomes)
        waited = batch.days_before[:, None] - onsets.clamp(min=0)  # days to the onset, or to the record's end
        # The exposure and the events are (forecasts, periods, outcomes).
        years = torch.stack([(waited - start).clamp(0, end - start) / 365 for start, end in _PERIODS_DAYS], 1)
        events = torch.stack([(onsets >= 0) & (waited > start) & (waited <= end) for start, end in _PERIODS_DAYS], 1)
        log_rates = (self(summaries).float().view_as(years) + _USUAL_LOG_RATE).clamp(max=10)
        losses = (log_rates.exp() * years - log_rates * events).sum((0, 1))
        return _CANCER_WEIGHT * losses[:CANCERS].sum() + losses[CANCERS:].sum()


@cache
def _dropout_masks(device: torch.device) -> Tensor:
    """A forecast's day picks its mask, which then depends on neither ranks nor passes."""
    draws = torch.rand(_MASKS, _FEATURES, generator=torch.Generator().manual_seed(0))
    return (draws >= _DROPOUT).to(device) / (1 - _DROPOUT)
