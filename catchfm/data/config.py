"""The `vocabulary` section of a config."""

from dataclasses import dataclass, field


@dataclass
class VocabularyConfig:
    min_count: int = 1
    leave_out: list[str] = field(default_factory=list)
