"""The `data` section of a config."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from catchfm.base import urls
from catchfm.base.schema import Role, setting, typed_date
from catchfm.errors import require_at_least, require_one_of
from catchfm.sources.simulator.config import SimulatorConfig

PREPARED = "prepared"  # the source that is a folder of exported data
DECIMAL_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ","}


@dataclass
class DataConfig:
    source: str = setting("simulated", recipe="source")
    path: str | None = setting(None, Role.PATH | Role.BY_CONTENT)
    cache: str = setting("runs/cache", Role.PATH | Role.HOW_ONLY)
    end: str | None = setting(None, Role.AFTER_CONVERSION)  # the last complete day; by default found in the data
    memory_gb: float = setting(2.0, Role.HOW_ONLY)
    scheduler: str | None = setting(None, Role.HOW_ONLY)  # of a Dask cluster, as tcp://host:8786
    partition_events: int = 25_000_000  # about how many one job reads
    schema: str | None = setting(None, Role.BY_CONTENT)  # of a database, or several with commas between
    tables: list[str] = setting([], Role.BY_CONTENT)  # the only ones of its tables to read
    start: str | None = setting(None, Role.AFTER_CONVERSION)  # the first complete day, likewise
    accept: list[str] = setting([], Role.AFTER_CONVERSION)  # feeds and facts that may break or be missing
    people: str | None = setting(None, Role.PATH | Role.BY_CONTENT)  # a row for each person or period of cover
    attributes: list[str] = field(default_factory=list)  # the columns about a person that models may read
    values: bool = True  # false leaves out all results and attributes

    # Left empty, these come from the source's recipe.
    columns: dict[str, Any] = field(default_factory=dict)  # the recipe's name: the files' name, several, or null
    ignore_columns: list[str] = field(default_factory=list)  # the files' columns that are left unread on purpose
    date_format: str | None = None  # as for strptime; needed only where the dates themselves leave it open
    decimal: str | None = None  # point or comma; needed only where a column's numbers leave 1,234 open
    encoding: str | None = None
    system: str | None = None  # of the codes in a table that name none, such as ICD9CM
    sexes: dict[Any, str] = field(default_factory=dict)  # where sex is a number: {1: M, 2: F}
    statuses: dict[Any, str] = field(default_factory=dict)  # the files' word for a status: {V: suspected}
    shifted_dates: bool | None = None  # each patient's dates are moved by an amount of their own
    outcomes_from: str | None = None  # a diagnosis before this date is history, never a new case

    inferred_cover: bool | None = None  # periods only span each person's records, and say nothing of cover
    distinct: bool | None = None  # the same patient, time, code and value counts once
    systems: dict[Any, str] = field(default_factory=dict)  # the files' name for a code system: its usual name

    drop_bad_dates: bool = False  # count and drop rows whose date cannot be read, instead of stopping
    atc_table: str | None = setting(None, Role.PATH | Role.BY_CONTENT)  # a file with the columns drug and atc

    patients: int = setting(10_000, Role.SIMULATOR)
    seed: int = setting(0, Role.SIMULATOR)
    simulator: SimulatorConfig = field(default_factory=SimulatorConfig, metadata={"role": Role.SIMULATOR})

    def __post_init__(self) -> None:
        self.path = urls.without_secrets(self.path)
        self.people = urls.without_secrets(self.people)
        require_at_least(self, 0.001, "memory_gb")
        require_at_least(self, 1, "partition_events")
        if self.decimal is not None:
            require_one_of(self, decimal=DECIMAL_MARKS)
        for key in ("start", "end", "outcomes_from"):
            if text := getattr(self, key):
                setattr(self, key, typed_date(str(text), f"data.{key}").isoformat())

    @property
    def cache_folder(self) -> Path:
        return Path(self.cache).expanduser()

    @property
    def is_database(self) -> bool:
        return urls.scheme(self.path) not in (None, "s3")

    @property
    def people_table(self) -> str | None:
        """The NAME of data.people=table://NAME."""
        return str(self.people).partition("://")[2] if urls.scheme(self.people) == "table" else None
