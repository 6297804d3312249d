"""Age, sex and the number and recency of visits, in a spline logistic regression: the floor of every report."""

from dataclasses import asdict
from pathlib import Path
from typing import ClassVar

import numpy as np

from catchfm.data.samples import Histories, Samples
from catchfm.data.streams import View
from catchfm.evaluation.baseline import DemographicBaseline
from catchfm.training.plugin import FittedPlugin


class Demographics(FittedPlugin):
    defaults: ClassVar = {"train": {"negatives_per_case": None}}

    def view(self) -> View:
        return _demographics

    def fit(self, train: Samples, tuning: Samples, seed: int) -> None:
        age, sex, visits, days_since_visit = np.concatenate(
            [_demographics(histories) for histories in train.batches()]
        ).T
        self.features = asdict(DemographicBaseline.fit(age, sex, visits, days_since_visit, train.labels, train.weights))

    def log_odds(self, inputs: np.ndarray) -> np.ndarray:
        return DemographicBaseline(**self.features).log_odds(*np.asarray(inputs).T)

    def save(self, folder: Path) -> None:
        """The coefficients are the features, which every model folder holds."""

    def load(self, folder: Path) -> None:
        """As for `save`."""


def _demographics(histories: Histories) -> np.ndarray:
    return np.c_[histories.age, histories.sex, histories.visits, histories.days_since_visit]
