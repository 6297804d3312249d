"""From a vector for each event to a state on each day of reading, for the hazard head."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, embedding_bag, gelu, linear, one_hot

from catchfm.data.samples import Samples
from catchfm.data.shards import ATTRIBUTE_MODALITY
from catchfm.data.vocabulary import Vocabulary
from catchfm.errors import UserError, require_at_least
from catchfm.training.timelines import Timelines, is_category

_AGE_KNOTS_YEARS = range(10, 100, 10)
_PERSON_WIDTH = len(_AGE_KNOTS_YEARS) + 5
# A mean of values fades to 0 once their summed weight falls to about this.
_FADED = 1e-2
_HALF_SATURATION = 0.7  # the sum at which a pool is half full
_RECORDS_FOR_VALUES = 20_000


@dataclass
class EncoderConfig:
    units: int = 64
    width: int = 64
    pool_days: list[int] = field(default_factory=lambda: [120, 500, 10_000])
    measurements: int = 128
    dropout: float = 0.2
    code_dropout: float = 0.2
    sparsity: float = 5.0

    def __post_init__(self) -> None:
        require_at_least(self, 1, "units", "width")
        require_at_least(self, 0, "measurements", "sparsity")
        if not (0 <= self.code_dropout < 1 and 0 <= self.dropout < 1):
            raise UserError("code_dropout and dropout must be at least 0 and under 1.")
        if min(self.pool_days, default=0) < 1:
            raise UserError("pool_days must list one or more positive numbers of days.")


def choose_measurements(samples: Samples, vocabulary: Vocabulary, most: int) -> list[int]:
    """The codes whose values go straight to the state: attributes and their categories, then the commonest tests."""
    counts = np.zeros(len(vocabulary))
    for _, histories in samples[np.arange(0, len(samples), ceil(len(samples) / _RECORDS_FOR_VALUES))].stream():
        measured = np.r_[histories.codes[np.isfinite(histories.values)], histories.tokens[is_category(histories)]]
        counts += np.bincount(measured, minlength=len(counts))
    is_test = vocabulary.modalities[vocabulary.plain_codes] != ATTRIBUTE_MODALITY
    order = np.lexsort((-counts, is_test))
    return order[counts[order] > 0][:most].tolist()


class VisitEncoder(nn.Module):
    """(reads, width). Sums that decay with time can be carried from one read to the next, so each visit is met once."""

    group_rows: Tensor
    value_rows: Tensor
    value_columns: Tensor
    count_columns: Tensor
    seeks_novelty: Tensor
    spans: Tensor
    age_knots: Tensor

    def __init__(
        self, config: EncoderConfig, vocabulary: Vocabulary, measured: Sequence[int], vector_width: int
    ) -> None:
        super().__init__()
        self.dropout = config.dropout
        self.code_dropout = config.code_dropout
        self.sparsity = config.sparsity
        units = config.units
        groups: dict[str | None, int] = {None: 0}
        plain = vocabulary.plain_codes
        # The bands of a test's values are a group too.
        names = [
            vocabulary.groups[token] if code == token else vocabulary.codes[code] for token, code in enumerate(plain)
        ]
        group_rows = [groups.setdefault(name, len(groups)) for name in names]
        value_rows = np.zeros(len(vocabulary), np.int64)
        value_rows[list(measured)] = np.arange(1, len(measured) + 1)
        columns = torch.eye(len(measured) + 1)[:, 1:]  # each measurement has its own
        constants = {
            "group_rows": torch.tensor(group_rows),
            "value_rows": torch.tensor(np.where(value_rows > 0, value_rows, value_rows[plain])),
            "value_columns": columns.clone(),
            "count_columns": columns.clone(),
            "seeks_novelty": torch.arange(units) >= units // 2,
            "spans": torch.tensor(config.pool_days, dtype=torch.float32),
            "age_knots": torch.tensor(_AGE_KNOTS_YEARS, dtype=torch.float32),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)

        self.codes = nn.Embedding(len(vocabulary), units)
        self.groups = nn.Embedding(len(groups), units)
        self.values = nn.Embedding(len(measured) + 1, units) if measured else None
        self.visit = nn.Linear(vector_width, units)
        for table in filter(None, (self.codes, self.groups, self.values)):
            nn.init.normal_(table.weight, std=0.02)
        nn.init.normal_(self.visit.weight, std=0.1)

        spans = len(config.pool_days)
        self.of_pools = nn.Linear(spans * units, config.width)
        self.of_person = nn.Linear(spans * (2 * len(measured) + 1) + _PERSON_WIDTH, config.width)
        self.hidden = nn.Linear(config.width, 2 * config.width)
        self.out = nn.Linear(2 * config.width, config.width)

    def forward(self, inputs: Timelines, vectors: Tensor, vector_rows: Tensor) -> Tensor:
        """Each event has one of the `vectors`, which are of about length 1, beside what is learnt here of its code."""
        visits = self._visits(inputs, vectors, vector_rows)
        with torch.autocast(visits.device.type, enabled=False):
            pools = self.pooled(visits.float(), inputs)  # (reads, spans, units)
            totals = self.pooled(self._measured(inputs), inputs)
        measurements = self.count_columns.shape[1]
        sums, counts, visit_counts = totals.split([measurements, measurements, 1], 2)
        measured = torch.cat([sums / (counts + _FADED), counts.log1p(), visit_counts.log1p()], 2)
        person = torch.cat([measured.flatten(1), self._age_and_sex(inputs)], 1)
        pools = 2 * pools / (_HALF_SATURATION + pools)  # several signs count for more than one sign repeated
        state = self.of_pools(dropout(pools.flatten(1), self.dropout, self.training)) + self.of_person(person)
        return state + self.out(dropout(gelu(self.hidden(state)), self.dropout, self.training))

    def penalty(self, inputs: Timelines, records: int) -> Tensor:
        """These records' share of a group lasso, which leaves a code no embedding unless it earns one."""
        lengths = self.codes.weight.norm(dim=1).sum() + self.groups.weight.norm(dim=1).sum()
        return self.sparsity * len(inputs.slot_days) / records * lengths

    @property
    def value_tables(self) -> list[Tensor]:
        return [self.value_columns, self.values.weight] if self.values else []

    def _visits(self, inputs: Timelines, vectors: Tensor, vector_rows: Tensor) -> Tensor:
        """(visits, units), none below 0. In half of them a code counts for less each time that it comes again."""
        kept = dropout(torch.ones_like(inputs.values), self.code_dropout, self.training)

        def summed(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
            return embedding_bag(rows, table, inputs.visit_starts, mode="sum", per_sample_weights=weights)

        def of_codes(weights: Tensor) -> Tensor:
            own = summed(self.codes.weight, inputs.codes, weights)
            group = summed(self.groups.weight, self.group_rows[inputs.codes], weights)
            return linear(summed(vectors, vector_rows, weights), self.visit.weight) + own + group

        every_code = of_codes(kept) + self.visit.bias
        if self.values:
            every_code = every_code + summed(self.values.weight, self.value_rows[inputs.codes], kept * inputs.values)
        return torch.where(self.seeks_novelty, of_codes(kept * inputs.novelty), every_code).relu()

    def _measured(self, inputs: Timelines) -> Tensor:
        """(visits, 2 * measurements + 1): each measurement's summed values, its count, and a 1 for the visit."""
        parts = [inputs.is_visit[:, None]]
        if self.values:
            rows = self.value_rows[inputs.codes]
            parts[:0] = [
                embedding_bag(rows, columns, inputs.visit_starts, mode="sum", per_sample_weights=weights)
                for columns, weights in ((self.value_columns, inputs.values), (self.count_columns, inputs.has_value))
            ]
        return torch.cat(parts, 1)

    def pooled(self, visits: Tensor, inputs: Timelines) -> Tensor:
        """(reads, spans, columns): the sum of the visits so far, with weights that fall by e in each span."""
        records, most = inputs.slot_days.shape
        days_apart = (inputs.slot_days[:, None, :] - inputs.slot_days[:, :, None]).clamp(min=0)
        visit_numbers = torch.arange(len(visits), device=visits.device)
        slot_starts = torch.searchsorted(inputs.visit_slots, torch.arange(records * most, device=visits.device))
        pools = []
        for span in self.spans:
            weights = torch.exp(-inputs.visit_days / span)
            since_last_read = embedding_bag(visit_numbers, visits, slot_starts, mode="sum", per_sample_weights=weights)
            carried = torch.exp(-days_apart / span).tril() @ since_last_read.view(records, most, -1)
            pools.append(carried.flatten(0, 1).index_select(0, inputs.read_slots))
        return torch.stack(pools, 1)

    def _age_and_sex(self, inputs: Timelines) -> Tensor:
        """Age as a line and as a ramp over each decade, whether it is unknown, and sex."""
        unknown = inputs.age.isnan()[:, None]
        ramps = ((inputs.age[:, None] - self.age_knots) / 10).clamp(0, 1) - 0.5
        age = torch.cat([(inputs.age[:, None] - 50) / 10, ramps], 1).masked_fill(unknown, 0)
        return torch.cat([age, unknown, one_hot(inputs.sex, 3)], 1)
