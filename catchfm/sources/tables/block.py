"""What the reader of each file format gives, and how large that may be."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

BLOCK_BYTES = 1 << 24
BLOCK_ROWS = 1 << 18
PIECE_ROWS = 1 << 11  # read at a time where a row's size is not known, as it may hold a long note

_MOST_BYTES = 1 << 26


@dataclass(frozen=True)
class RowBlock:
    columns: dict[str, pa.Array]  # under the recipe's names
    lines: np.ndarray  # the line of each row, or its number where the format has no lines
    skipped: int = 0  # empty lines and repeated headers
    headers: dict[str, str] = field(default_factory=dict)  # the file's own name for each column, if it has names


def gathered(pieces: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Small batches joined into ones of BLOCK_ROWS, or of fewer where the rows are long."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for piece in pieces:
        held.append(piece)
        rows += len(piece)
        size += piece.get_total_buffer_size()
        if rows >= BLOCK_ROWS or size >= _MOST_BYTES:
            yield pa.concat_batches(held)
            held = []
            rows = size = 0
    if held:
        yield pa.concat_batches(held)
