"""What the reader of each file format gives."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

BLOCK_BYTES = 1 << 24
BLOCK_ROWS = 1 << 18


@dataclass(frozen=True)
class RowBlock:
    columns: dict[str, pa.Array]  # under the recipe's names
    lines: np.ndarray  # the line of each row, or its number where the format has no lines
    skipped: int = 0  # empty lines and repeated headers
    headers: dict[str, str] = field(default_factory=dict)  # the file's own name for each column, if it has names
