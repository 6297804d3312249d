"""How large an input may be. Each limit is far above what real records need, and docs/limits.md lists them all."""

from catchfm.errors import UserError

CODE_CHARACTERS = 1_000  # a unit's too
CODE_LIST_BYTES = 10_000  # a cell of codes, with their descriptions
ID_BYTES = 256
CELL_BYTES = 1_000_000
HEADER_BYTES = 1_000_000
LINE_BYTES = 4_000_000
YAML_BYTES = 1_000_000
NESTING_LEVELS = 20
RANGE_COLUMNS = 10_000
EVENTS_PER_PATIENT = 2_000_000
UNPACKED_PER_PACKED_BYTE = 200


def require_within(size: int, limit: int, unit: str, what: str, advice: str) -> None:
    if size > limit:
        raise too_large(limit, unit, what, advice)


def too_large(limit: int, unit: str, what: str, advice: str) -> UserError:
    """Every limit is refused in the same words, as in "A code has more than the limit of 1,000 characters: ..."."""
    return UserError(f"{what} more than the limit of {limit:,} {unit}: {advice}.")
