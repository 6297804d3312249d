"""The `vocabulary` section of a config."""

from dataclasses import dataclass, field


@dataclass
class VocabularyConfig:
    min_count: int = 1
    leave_out: list[str] = field(default_factory=list)
    code_map: str | None = None  # a CSV with the columns code and target, as map_codes writes it
