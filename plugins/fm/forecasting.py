"""The hazard head on the decoder's states. One pass over a record gives its next codes and its hazards."""

from dataclasses import dataclass, replace
from math import sqrt
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from catchfm.data.ragged import ragged_range
from catchfm.data.samples import Histories
from catchfm.data.views.tokens import FIRST_CODE, Tokens, TokenView
from catchfm.plugins.fm.backbone import Backbone
from catchfm.plugins.fm.heads import NextCodeNetwork
from catchfm.training.hazards import Futures, HazardHead
from catchfm.training.outcomes import OutcomeStream, Reads
from catchfm.training.timelines import Timelines, age_in_days, is_read, timelines
from catchfm.training.visit_encoder import VisitEncoder


class ReadRecords(NamedTuple):
    """numpy arrays from a view, and tensors once in a model."""

    tokens: Tokens
    next_ids: Any  # (tokens,)
    timelines: Timelines
    event_tokens: Any  # (the timelines' events,): the token whose state each one has


@dataclass(frozen=True)
class CausalView(TokenView):
    """No token says anything of a later day: age is that at the first visit, and attributes are left out."""

    def whole(self, histories: Histories) -> Tokens:
        visits = histories.without_attributes
        days_of_record = np.zeros(len(visits))
        days_of_record[visits.lengths > 0] = visits.days_before[visits.starts[visits.lengths > 0]]
        return super().whole(replace(visits, age=(age_in_days(visits) - days_of_record) / 365.25))

    def read(self, records: Histories, reads: Reads) -> ReadRecords:
        """A record that is longer than the context goes on as a new sequence. An attribute has the state after sex."""
        whole = self.whole(records)
        lengths = whole.lengths - 1  # EOS is only a target
        starts = np.cumsum(lengths) - lengths
        counts = -(-lengths // self.context)
        record = np.repeat(np.arange(len(records)), counts)
        offsets = self.context * ragged_range(np.zeros_like(counts), counts)
        piece_starts = starts[record] + record + offsets
        piece_lengths = np.minimum(lengths[record] - offsets, self.context)
        tokens = whole.pieces(piece_starts, piece_lengths)

        event_tokens = starts[records.sample] + 1
        event_tokens[~records.is_attribute] = np.flatnonzero(tokens.ids >= FIRST_CODE)
        next_ids = whole.ids[ragged_range(piece_starts + 1, piece_lengths)]
        return ReadRecords(tokens, next_ids, timelines(records, reads), event_tokens[is_read(records, reads)])


class RecordBlocks:
    """An item is a block of `per_block` whole records. As in a plain block, its targets are counted in tokens."""

    def __init__(self, records: OutcomeStream, tokens: np.ndarray, per_block: int) -> None:
        self._records = records
        self._tokens = tokens
        self._per_block = per_block
        self.items_per_epoch = records.items_per_epoch / per_block

    def load(self, start: int, stop: int) -> tuple[ReadRecords, Futures]:
        return self._records.load(start * self._per_block, stop * self._per_block)

    def targets(self, start: int, stop: int) -> int:
        rows, _ = self._records.drawn(start * self._per_block, stop * self._per_block)
        return int(self._tokens[rows].sum())


class ForecastingNetwork(NextCodeNetwork):
    def __init__(
        self, backbone: Backbone, cluster_size: int, encoder: VisitEncoder, hazards: HazardHead, records: int
    ) -> None:
        super().__init__(backbone, cluster_size)
        self.encoder = encoder
        self.hazards = hazards
        self.records = records

    def forward(self, inputs: Tokens | ReadRecords, targets: Tensor | Futures) -> Tensor:
        """The summed next-code loss. The hazards add gradients and no value, so that all runs' curves compare."""
        if isinstance(inputs, Tokens):
            return super().forward(inputs, targets)  # type: ignore[arg-type]
        assert isinstance(targets, Futures)
        token_states = self.gpt_neox(inputs.tokens)
        loss = self.hazards.summed_loss(_at_reads(self.encoder, token_states, inputs), targets)
        loss = loss + self.encoder.penalty(inputs.timelines, self.records)
        return self.embed_out(token_states, inputs.next_ids) + (loss - loss.detach())

    def states(self, inputs: ReadRecords) -> Tensor:
        return _at_reads(self.encoder, self.gpt_neox(inputs.tokens), inputs)


class ForecastRiskNetwork(nn.Module):
    """A linear layer on the state that the hazard head read."""

    def __init__(self, backbone: Backbone, encoder: VisitEncoder, score: nn.Linear) -> None:
        super().__init__()
        self.gpt_neox = backbone
        self.encoder = encoder
        self.score = score

    def forward(self, inputs: ReadRecords) -> Tensor:
        return self.score(_at_reads(self.encoder, self.gpt_neox(inputs.tokens), inputs))[:, 0]


def _at_reads(encoder: VisitEncoder, token_states: Tensor, inputs: ReadRecords) -> Tensor:
    """(tokens, width) to (reads, the encoder's width). The encoder expects vectors of about length 1."""
    return encoder(inputs.timelines, token_states.float() / sqrt(token_states.shape[1]), inputs.event_tokens)
