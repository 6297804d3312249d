"""The base of models that are fitted on sparse counts."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from catchfm.data.samples import Samples
from catchfm.data.views.counts import CountView
from catchfm.training.plugin import FittedPlugin


class CountPlugin(FittedPlugin):
    @dataclass
    class Config:
        windows_days: list[int] = field(default_factory=lambda: [180, 365, 730])
        code_groups: bool = True
        min_samples: int = 20  # that must have a count for it to be a feature

    def select_features(self, train: Samples) -> dict[str, Any]:
        every = CountView(self.vocabulary, self.config.windows_days, self.config.code_groups)
        samples = sum(np.bincount(every(batch).indices, minlength=len(every.names)) for batch in train.batches())
        return {"columns": np.union1d([0, 1], np.flatnonzero(samples >= self.config.min_samples)).tolist()}

    def view(self) -> CountView:
        return self._view

    def counts(self, samples: Samples) -> sparse.csr_matrix:
        return sparse.vstack([self._view(histories) for histories in samples.batches()], "csr")

    @cached_property
    def _view(self) -> CountView:
        return CountView(self.vocabulary, self.config.windows_days, self.config.code_groups, self.features["columns"])
