"""The `data` section of a config."""

from dataclasses import dataclass


@dataclass
class DataConfig:
    source: str = "simulated"
    path: str | None = None
    cache: str = "runs/cache"
    end: str | None = None
    memory_gb: float = 2.0
    patients: int = 10_000
    seed: int = 0
