"""The `data` section of a config."""

from dataclasses import dataclass, field
from typing import Any

from catchfm.errors import require_at_least
from catchfm.settings import typed_date
from catchfm.sources.simulator.config import SimulatorConfig


@dataclass
class DataConfig:
    source: str = "simulated"
    path: str | None = None
    cache: str = "runs/cache"
    end: str | None = None
    memory_gb: float = 2.0

    # Left empty, these come from the source's recipe.
    columns: dict[str, str] = field(default_factory=dict)  # the recipe's name for a column: the files' name for it
    date_format: str | None = None  # as for strptime; needed only where the dates themselves leave it open
    encoding: str | None = None
    system: str | None = None  # of the codes in a table that name none, such as ICD9CM
    sexes: dict[Any, str] = field(default_factory=dict)  # where sex is a number: {1: M, 2: F}
    shifted_dates: bool | None = None  # each patient's dates are moved by an amount of their own
    outcomes_from: str | None = None  # a diagnosis before this date is history, never a new case

    drop_bad_dates: bool = False  # count and drop rows whose date cannot be read, instead of stopping
    atc_table: str | None = None  # a file with the columns drug and atc

    patients: int = 10_000
    seed: int = 0
    simulator: SimulatorConfig = field(default_factory=SimulatorConfig)

    def __post_init__(self) -> None:
        require_at_least(self, 0.001, "memory_gb")
        for key in ("end", "outcomes_from"):
            if text := getattr(self, key):
                setattr(self, key, typed_date(str(text), f"data.{key}").isoformat())
