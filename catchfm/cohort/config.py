"""The `cohort` section of a config. A design recipe holds other defaults for the same keys."""

from dataclasses import dataclass


@dataclass
class CohortConfig:
    task: str = "lung"
    design: str = "population"
    gap_months: int = 12
    horizon_months: int = 12
    history_months: int = 60
    min_history_months: int = 12
    prior_cancer: bool = False
    seed: int = 0
