"""The `evaluation` section of a config."""

import re
from dataclasses import dataclass

from catchfm.base.schema import Role, setting
from catchfm.errors import UserError, require_at_least


@dataclass
class EvaluationConfig:
    specificity: float = 0.99
    flagged_share: float | None = None  # sets the threshold instead: this share of the eligible people is flagged
    places: int | None = None  # or this many of those who are eligible when the data ends
    resamples: int = 1000
    prevalence: float | None = None  # also give PPV and NPV at this prevalence
    horizons_months: list[int] = setting([12, 24, 60])  # less those that the data cannot follow
    subgroups: list[str] = setting([])  # person columns to report by
    # By name: a file of scores, a rule's YAML file or a shipped rule. Null takes one away.
    comparators: dict[str, str | None] = setting({}, Role.PATH | Role.BY_CONTENT, recipe="rule")
    min_count: int = 5  # the report hides smaller groups of patients

    def __post_init__(self) -> None:
        for key in ("specificity", "flagged_share", "prevalence"):
            share = getattr(self, key)
            if share is not None and not 0 < share < 1:
                raise UserError(f"evaluation.{key} is {share}: give a share between 0 and 1 (1% is 0.01).")
        require_at_least(self, 0, "resamples", "min_count")
        if not all(1 <= months <= 1200 for months in self.horizons_months):
            raise UserError(f"evaluation.horizons_months must each be from 1 to 1,200, not {self.horizons_months}.")
        self.comparators = {name: file for name, file in self.comparators.items() if file is not None}
        for name, file in self.comparators.items():
            if not re.fullmatch(r"[\w -]+", name) or not isinstance(file, str) or not file:
                raise UserError(
                    f"Give the comparator '{name}' as NAME=FILE, with only letters, digits, - and _ in NAME."
                )
        if self.places is not None:
            require_at_least(self, 1, "places")
            if self.flagged_share:
                raise UserError("evaluation.places and evaluation.flagged_share both set the threshold: give one.")
