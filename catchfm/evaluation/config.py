"""The `evaluation` section of a config."""

from dataclasses import dataclass

from catchfm.errors import UserError, require_at_least


@dataclass
class EvaluationConfig:
    specificity: float = 0.99
    resamples: int = 1000
    prevalence: float | None = None  # also give PPV and NPV at this prevalence
    min_count: int = 5  # the report hides smaller groups of patients

    def __post_init__(self) -> None:
        for key, share in {"specificity": self.specificity, "prevalence": self.prevalence}.items():
            if share is not None and not 0 < share < 1:
                raise UserError(f"evaluation.{key} is {share}: give a share between 0 and 1 (1% is 0.01).")
        require_at_least(self, 0, "resamples", "min_count")
