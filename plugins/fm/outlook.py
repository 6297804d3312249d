"""A summary of a history's visits, pretrained to forecast first diagnoses as MOTOR is (arXiv 2301.03150)."""

from collections.abc import Callable
from functools import cache
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, gelu

from catchfm.data.views.tokens import FIRST_AGE, FIRST_CODE, FIRST_SEX, Tokens
from catchfm.plugins.fm.futures import CANCERS, OUTCOMES, Futures

Embed = Callable[[Tensor], Tensor]

SUMMARY_WIDTH, PERSON_WIDTH = 64, 3
_UNITS, _POOL_DAYS = 128, (120, 400, 3000)
_FEATURES = len(_POOL_DAYS) * _UNITS + PERSON_WIDTH
_DROPOUT, _MASKS = 0.2, 1021
_EMBEDDING_SCALE = 3  # so that one visit is enough to bend a sum
_PERIODS_DAYS = list(pairwise((0, 182, 365, 730)))
_USUAL_LOG_RATE = -5.5  # of a first diagnosis, in a year
_CANCER_WEIGHT = 4


def age_and_sex(age_ids: Tensor, sex_ids: Tensor) -> Tensor:
    """Decades from 60, their square and sex, each 0 if unknown."""
    age, sex = age_ids - FIRST_AGE, sex_ids - FIRST_SEX
    decades = (age.clamp(max=20) / 2 - 6) * (age >= 0)
    return torch.stack([decades, decades**2 / 8, ((sex == 2).float() - (sex == 1).float()) / 2], 1)


class Outlook(nn.Module):
    """Units read each visit's code embeddings, and are summed with weights that fall with time. The sums saturate, so
    that several different signs count for more than one sign repeated."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.units = nn.Linear(width, _UNITS)
        self.mix = nn.Linear(_FEATURES, 2 * SUMMARY_WIDTH)

    def forward(self, embed: Embed, inputs: Tokens | Futures) -> Tensor:
        """One summary for each sample, or for each day of a forecast."""
        tokens = inputs.tokens if isinstance(inputs, Futures) else inputs
        first = tokens.lengths.cumsum(0) - tokens.lengths
        age, sex = tokens.ids[first], tokens.ids[first + 1]
        units, days, counts = self._visits(embed, tokens)
        visits = torch.arange(len(days), device=days.device)
        if isinstance(inputs, Futures):
            visits, counts, age, sex = inputs.visits, inputs.visit_counts, inputs.age_id, sex[inputs.record]
            days = days[visits] - inputs.days_before.repeat_interleave(counts, output_size=len(visits))
        starts, pools = counts.cumsum(0) - counts, (torch.exp(-days / span) for span in _POOL_DAYS)
        sums = torch.cat([embedding_bag(visits, units, starts, mode="sum", per_sample_weights=w) for w in pools], 1)
        features = torch.cat([2 * sums / (1 + sums), age_and_sex(age, sex)], 1)
        if isinstance(inputs, Futures) and self.training:
            features = features * _dropout_masks(features.device)[inputs.days_before % _MASKS]
        bent, straight = self.mix(features).chunk(2, 1)
        return gelu(bent) + straight

    def _visits(self, embed: Embed, tokens: Tokens) -> tuple[Tensor, Tensor, Tensor]:
        """Each visit's units and day, and each sequence's number of visits. Rows of zeros may follow the visits."""
        is_code = tokens.ids >= FIRST_CODE
        opens = is_code & (~is_code.roll(1) | (tokens.days_before != tokens.days_before.roll(1)))
        running = opens.cumsum(0)
        visit = (running - 1).clamp(min=0)
        # Only a CPU can count the visits without waiting. Elsewhere there is a row for each token.
        rows = max(int(running[-1]), 1) if running.is_cpu else len(running)
        codes = embed(tokens.ids).float() * is_code[:, None]
        bags = codes.new_zeros(rows, codes.shape[1]).index_add_(0, visit, codes)
        days = visit.new_zeros(rows).index_add_(0, visit, tokens.days_before * opens)
        is_visit = torch.arange(rows, device=visit.device) < running[-1]
        counts = running[tokens.lengths.cumsum(0) - 1].diff(prepend=running.new_zeros(1))
        return self.units(_EMBEDDING_SCALE * bags).relu().float() * is_visit[:, None], days, counts


class Forecast(nn.Linear):
    """From a summary, the log-rate of each first diagnosis in each of the coming periods."""

    def __init__(self) -> None:
        super().__init__(SUMMARY_WIDTH, len(_PERIODS_DAYS) * OUTCOMES)

    def summed_loss(self, summaries: Tensor, futures: Futures) -> Tensor:
        """The negative log-likelihood of piecewise constant rates. A record's end censors, and a cancer counts more."""
        onsets = futures.onsets[futures.record]
        waited = futures.days_before[:, None] - onsets.clamp(min=0)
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
