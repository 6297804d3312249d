"""The base of models that are fitted on sparse counts."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from catchfm.data.samples import Samples
from catchfm.data.views.counts import STATIC_COLUMNS, CountView
from catchfm.errors import UserError, require_at_least
from catchfm.training.plugin import FittedPlugin
from catchfm.training.selection import column_strengths


class CountPlugin(FittedPlugin):
    """Supply `fit`, `log_odds`, `save` and `load`. `counts` and `weights` give what to fit on.

    A model that can also explain itself has `contributions(inputs)`: each column's share of each sample's log-odds,
    with the bias in a further, last column.
    """

    @dataclass
    class Config:
        windows_days: list[int] = field(default_factory=lambda: [180, 365, 730])
        code_groups: bool = True
        min_samples: int = 20  # that must have a count for it to be a feature
        columns: int | None = 1000  # the counts that best tell cases from the others are kept; null keeps all
        demographics_only: bool = False

        def __post_init__(self) -> None:
            require_at_least(self, 1, "min_samples", "columns")
            if min(self.windows_days, default=1) < 1 or len(set(self.windows_days)) < len(self.windows_days):
                raise UserError("windows_days must list different, positive numbers of days.")

    defaults: ClassVar = {"train": {"negatives_per_case": 20}}

    def select_features(self, train: Samples) -> dict[str, Any]:
        if self.config.demographics_only:
            return {"columns": [STATIC_COLUMNS.index("age"), STATIC_COLUMNS.index("sex")]}
        all_columns = CountView(self.vocabulary, self.config.windows_days, self.config.code_groups)
        samples_with, strength = column_strengths(train, all_columns)
        common = np.flatnonzero(samples_with >= self.config.min_samples)
        best = common[np.argsort(-strength[common], kind="stable")[: self.config.columns]]
        # Nearly everyone has these, so whether they do says nothing of their worth.
        return {"columns": np.union1d([*range(len(STATIC_COLUMNS)), *all_columns.visit_columns], best).tolist()}

    def view(self) -> CountView:
        return self._view

    def counts(self, samples: Samples) -> sparse.csr_matrix:
        return sparse.vstack([self._view(histories) for histories in samples.batches()], "csr")

    def weights(self, samples: Samples) -> np.ndarray | None:
        """With a mean of 1, so that penalties keep their strength. None if all are the same."""
        weights = samples.weights
        return None if weights.min() == weights.max() else weights / weights.mean()

    @cached_property
    def _view(self) -> CountView:
        return CountView(self.vocabulary, self.config.windows_days, self.config.code_groups, self.features["columns"])


@dataclass
class BoostingConfig(CountPlugin.Config):
    """For trees that are added until the loss on tuning stops falling."""

    rounds: int = 2000
    patience: int = 50
    start_from_age: bool = True  # the trees correct a smooth curve of age and sex, and not a constant

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 1, "rounds", "patience")
