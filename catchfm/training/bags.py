"""The base of networks that read visits, or periods, as bags of codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_sequence

from catchfm.data.samples import Samples
from catchfm.data.views.tokens import FIRST_CODE
from catchfm.data.views.visits import Visits
from catchfm.errors import UserError, require_at_least
from catchfm.training.gradient import GradientPlugin
from catchfm.training.selection import code_ratios


class Bags(nn.EmbeddingBag):
    """The sum of each bag's embeddings. Codes that are not chosen share one, and training drops codes at random.

    A code with its value that is not chosen is read as the code alone, which `plain_codes` names.
    """

    rows: Tensor

    def __init__(
        self, codes: int, chosen: Sequence[int], width: int, code_dropout: float, plain_codes: np.ndarray | None = None
    ) -> None:
        super().__init__(FIRST_CODE + 1 + len(chosen), width, mode="sum")
        self.code_dropout = code_dropout
        # Each token ID's row of the table. Age and sex keep their IDs, and row FIRST_CODE is the shared one.
        rows = np.minimum(np.arange(FIRST_CODE + codes), FIRST_CODE)
        rows[FIRST_CODE + np.array(chosen, int)] = np.arange(FIRST_CODE + 1, self.num_embeddings)
        if plain_codes is not None:
            own = rows[FIRST_CODE:]
            rows[FIRST_CODE:] = np.where(own > FIRST_CODE, own, own[plain_codes])
        self.register_buffer("rows", torch.tensor(rows), persistent=False)
        nn.init.normal_(self.weight, std=0.02)

    def of(self, visits: Visits) -> Tensor:
        """(bags, width)."""
        ones = torch.ones_like(visits.ids, dtype=torch.float32)
        kept = nn.functional.dropout(ones, self.code_dropout, self.training)
        weights = torch.where(visits.ids < FIRST_CODE, 1, kept)  # age and sex are never dropped
        offsets = visits.sizes.cumsum(0) - visits.sizes
        return self(self.rows[visits.ids], offsets, weights)


class BagPlugin(GradientPlugin):
    """Supply `view` and `build`."""

    @dataclass
    class Config:
        codes: int | None = 200  # those that best tell cases from the others get embeddings of their own; null is all
        code_dropout: float = 0.15
        dropout: float = 0.1

        def __post_init__(self) -> None:
            require_at_least(self, 1, "codes")
            if not (0 <= self.code_dropout < 1 and 0 <= self.dropout < 1):
                raise UserError("code_dropout and dropout must be at least 0 and under 1.")

    defaults: ClassVar[dict[str, dict[str, Any]]] = {
        "train": {
            "batch_size": 128,
            "learning_rate": 2e-3,
            "negatives_per_case": 4,
            "weight_decay": 0.1,
            "warmup": 0.02,
        }
    }
    scoring_batch_size = 256
    best_on = "one_gpu"

    def select_features(self, train: Samples) -> dict[str, Any]:
        strength = np.abs(code_ratios(train, len(self.vocabulary), [365, np.inf], results=True)).max(0)
        return {"codes": np.argsort(-strength, kind="stable")[: self.config.codes].tolist()}

    def bags(self, width: int) -> Bags:
        chosen = self.features.get("codes", [])
        return Bags(len(self.vocabulary), chosen, width, self.config.code_dropout, self.vocabulary.plain_codes)


def time_features(days_before: Tensor) -> Tensor:
    """(bags,) to (bags, 2): years, and a logarithm that tells the last weeks apart."""
    return torch.stack([days_before / 365, days_before.log1p() / 2 - 2], 1)


def packed_order(lengths: Tensor, *, newest_first: bool = False) -> PackedSequence:
    """The bags' indices as a PackedSequence: every sample's first bag, then every second one, and so on.

    Longer samples come first, so finished ones drop off the end. Lengths of [1, 3] give data of [1, 0, 2, 3].
    """
    indices = torch.arange(int(lengths.sum()), device=lengths.device).split(lengths.tolist())
    if newest_first:
        return pack_sequence([sample.flip(0) for sample in indices], enforce_sorted=False)
    return pack_sequence(list(indices), enforce_sorted=False)
