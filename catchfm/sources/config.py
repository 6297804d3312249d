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
    end: str | None = None  # the last complete day; found in the data if left empty
    memory_gb: float = 2.0
    start: str | None = None  # the first complete day, likewise
    accept: list[str] = field(default_factory=list)  # feeds and facts that may start, stop or be missing

    # Left empty, these come from the source's recipe.
    columns: dict[str, Any] = field(default_factory=dict)  # the recipe's name: the files' name, several, or null
    ignore_columns: list[str] = field(default_factory=list)  # the files' columns that are left unread on purpose
    date_format: str | None = None  # as for strptime; needed only where the dates themselves leave it open
    encoding: str | None = None
    system: str | None = None  # of the codes in a table that name none, such as ICD9CM
    sexes: dict[Any, str] = field(default_factory=dict)  # where sex is a number: {1: M, 2: F}
    statuses: dict[Any, str] = field(default_factory=dict)  # the files' word for a status: {V: suspected}
    shifted_dates: bool | None = None  # each patient's dates are moved by an amount of their own
    outcomes_from: str | None = None  # a diagnosis before this date is history, never a new case

    inferred_cover: bool | None = None  # periods only span each person's records, and say nothing of cover
    distinct: bool | None = None  # the same patient, time and code counts once
    systems: dict[Any, str] = field(default_factory=dict)  # the files' name for a code system: its usual name

    drop_bad_dates: bool = False  # count and drop rows whose date cannot be read, instead of stopping
    atc_table: str | None = None  # a file with the columns drug and atc

    patients: int = 10_000
    seed: int = 0
    simulator: SimulatorConfig = field(default_factory=SimulatorConfig)

    def __post_init__(self) -> None:
        require_at_least(self, 0.001, "memory_gb")
        for key in ("start", "end", "outcomes_from"):
            if text := getattr(self, key):
                setattr(self, key, typed_date(str(text), f"data.{key}").isoformat())
