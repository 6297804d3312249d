"""The `evaluation` section of a config."""

from dataclasses import dataclass


@dataclass
class EvaluationConfig:
    specificity: float = 0.99
    resamples: int = 1000
