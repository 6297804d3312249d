"""How large an input may be. Each limit is far above what real records need, and docs/limits.md lists them all."""

CODE_CHARACTERS = 512
ID_CHARACTERS = 256
CELL_BYTES = 1 << 20
HEADER_BYTES = 1 << 20
NESTING_LEVELS = 20
RANGE_COLUMNS = 10_000
EVENTS_PER_PATIENT = 2_000_000
UNPACKED_PER_PACKED_BYTE = 200
