"""The base of a model that is a weighted sum of other models' log-odds. A run trains its members first."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from catchfm.data.micro_batches import MicroBatchLimit
from catchfm.data.samples import Histories
from catchfm.data.streams import View
from catchfm.errors import UserError, unknown
from catchfm.training.hardware import Devices
from catchfm.training.plugin import FittedPlugin, Plugin
from catchfm.training.saved import MEMBERS, SavedModel


class Combination(FittedPlugin):
    """Supply `fit`, which puts `weights`, one for each member, and `bias` in `self.features`."""

    @dataclass
    class Config:
        members: list[str] = field(default_factory=list)  # config files, or the names of shipped ones
        overrides: dict[str, Any] = field(default_factory=dict)  # by member: its model, pretrain and train keys

        def __post_init__(self) -> None:
            names = self.by_name()
            if len(names) < max(len(self.members), 2):
                raise UserError("model.members must list two or more configs, with different names.")
            for name, sections in self.overrides.items():
                if name not in names:
                    raise unknown("member", name, names)
                if not isinstance(sections, dict) or not sections.keys() <= {"model", "pretrain", "train"}:
                    raise UserError(f"model.overrides.{name} takes keys of the sections model, pretrain and train.")

        def by_name(self) -> dict[str, str]:
            return {Path(member).name.removesuffix(".yaml"): member for member in self.members}

    @property
    def members(self) -> list[tuple[float, Plugin]]:
        """Each member's weight, and the fitted model."""
        return list(zip(self.features["weights"], self._models, strict=True))  # type: ignore[arg-type]

    def hold(self, members: dict[str, SavedModel]) -> None:
        """These are saved with this model."""
        self._saved = members
        self.features = self.features | {MEMBERS: list(members)}

    def fit_features(self, *_: Any) -> None:
        self._load_members()
        self.train()  # as Lightning expects of a model that it is to fit

    def member_scores(self, histories: Histories) -> np.ndarray:
        """(samples, members)."""
        return np.column_stack([model.score(histories) for model in self._models])  # type: ignore[operator]

    def view(self) -> View:
        return partial(_each_view, [model.view() for _, model in self.members])

    def log_odds(self, inputs: Any) -> np.ndarray:
        terms = [weight * model.log_odds(own) for (weight, model), own in zip(self.members, inputs, strict=True)]
        return np.sum(terms, 0) + self.features["bias"]

    def scoring_limit(self, devices: Devices, *, gradients: bool = False) -> MicroBatchLimit:
        """The tightest of the members'. One that counts tokens is tighter than any that counts samples."""
        limits = [model.scoring_limit(devices, gradients=gradients) for _, model in self.members]
        return min(limits, key=lambda limit: (limit.count_tokens is None, limit.size))

    def save(self, folder: Path) -> None:
        for name, saved in self._saved.items():
            saved.copy(folder / MEMBERS / name)

    def load(self, folder: Path) -> None:
        self._saved = SavedModel(folder).members
        if self._saved.keys() != set(self.config.members):
            raise FileNotFoundError("the folder does not hold its members")
        self._load_members()

    def _load_members(self) -> None:
        self._models = nn.ModuleList(saved.load() for saved in self._saved.values())


def _each_view(views: Sequence[View], histories: Histories) -> list[Any]:
    return [view(histories) for view in views]
