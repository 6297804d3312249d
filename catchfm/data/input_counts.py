"""Counts of what a model is given. They add up over batches, and over partitions."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from catchfm.data.histories import Histories
from catchfm.data.values import UNREAD
from catchfm.data.vocabulary import UNKNOWN
from catchfm.errors import UserError


class Additive:
    """For a dataclass whose fields are counts, or arrays of them."""

    @classmethod
    def total(cls, parts: Iterable[Self]) -> Self:
        sums: dict[str, Any] = {}
        for part in parts:
            sums = {name: sums.get(name, 0) + count for name, count in vars(part).items()}
        return cls(**sums)


@dataclass(frozen=True)
class InputCounts(Additive):
    events: int = 0
    unknown: int = 0  # those whose code the model does not know
    histories: int = 0  # that are not empty
    unknown_shares: float = 0.0  # of each history, summed
    values: int = 0  # of the codes whose values the model reads
    unread: int = 0  # those with a unit or a result that it never met

    @classmethod
    def of(cls, histories: Histories) -> Self:
        records = histories.without_attributes
        sample_of_unknown = records.sample[records.codes == UNKNOWN]
        return cls(
            events=len(records.codes),
            unknown=len(sample_of_unknown),
            histories=int(np.count_nonzero(records.lengths)),
            unknown_shares=float((1 / records.lengths[sample_of_unknown]).sum()),
            values=int(np.count_nonzero(histories.results)),
            unread=int(np.count_nonzero(histories.results == UNREAD)),
        )

    @property
    def of_codes(self) -> dict[str, int]:
        return {"events": self.events, "unknown": self.unknown}

    @property
    def of_values(self) -> dict[str, int]:
        return {"values": self.values, "unread": self.unread}

    def require_known_codes(self) -> dict[str, int]:
        """`of_codes`, unless the average history is mostly unknown. One huge record cannot decide that."""
        if not self.histories or round(self.unknown_shares / self.histories, 9) > 0.5:
            found = "Every event is of a modality"
            if self.events:
                found = f"{self.unknown:,} of the {self.events:,} events have codes"
            raise UserError(
                f"{found} that the model never saw. Use a model trained on these coding systems, "
                "or map them with `catchfm map_codes`."
            )
        return self.of_codes
