"""The `vocabulary` section of a config."""

from dataclasses import dataclass, field

from catchfm.base.schema import Role, setting


@dataclass
class VocabularyConfig:
    min_count: int = 1
    leave_out: list[str] = field(default_factory=list)
    code_map: str | None = setting(None, Role.PATH | Role.BY_CONTENT)  # a CSV, as map_codes writes it
