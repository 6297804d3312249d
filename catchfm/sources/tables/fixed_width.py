"""Files with no header and no separator, whose record length tells their layout. Positions count bytes."""

from codecs import BOM_UTF8
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from catchfm.errors import UserError
from catchfm.sources.tables.block import BLOCK_BYTES, RowBlock
from catchfm.sources.tables.files import File

Layouts = dict[int, dict[str, list]]


def read_fixed_width(file: File, layouts: Layouts) -> Iterator[RowBlock]:
    line = 1
    length = 0
    for text in _whole_lines(file):
        ends = np.flatnonzero(text == ord("\n"))
        starts = np.append(0, ends[:-1] + 1)
        lengths = ends - starts - (text[ends - 1] == ord("\r"))
        filled = np.flatnonzero(lengths > 0)
        lines = line + filled
        line += len(ends)
        skipped = len(ends) - len(filled)
        starts, lengths = starts[filled], lengths[filled]
        if not len(filled):
            yield RowBlock({}, lines, skipped)
            continue
        length = length or int(lengths[0])
        if length not in layouts:
            raise UserError(
                f"Line {lines[0]:,} of {file} has {length:,} bytes, but this table's records have "
                f"{' or '.join(map(str, layouts))}: check that the file is the right table, as it was delivered."
            )
        # Two eras differ by one byte, so a record that lost one must not pass for the other's.
        if len(wrong := np.flatnonzero(lengths != length)):
            raise UserError(
                f"Line {lines[wrong[0]]:,} of {file} has {lengths[wrong[0]]:,} bytes and the first has {length}: "
                "check that the file is whole, is of one era, and was not saved again by an editor."
            )
        columns = {}
        for name, position in layouts[length].items():
            field = _field(text, starts, position)
            if field.min() < ord(" ") or field.max() > ord("~"):
                first = lines[((field < ord(" ")) | (field > ord("~"))).any(axis=1).argmax()]
                raise UserError(f"Column {name} on line {first:,} of {file} is not plain text: copy the file again.")
            offsets = np.arange(0, field.size + 1, field.shape[1], dtype=np.int32)
            columns[name] = pa.StringArray.from_buffers(len(field), pa.py_buffer(offsets), pa.py_buffer(field))
        yield RowBlock(columns, lines, skipped)


def _whole_lines(file: File) -> Iterator[np.ndarray]:
    with file.open() as stream:
        rest = stream.read(len(BOM_UTF8)).removeprefix(BOM_UTF8)
        while more := stream.read(BLOCK_BYTES):
            text = rest + more
            end = text.rfind(b"\n") + 1
            rest = text[end:]
            if end:
                yield np.frombuffer(text, np.uint8, end)
            if len(rest) > BLOCK_BYTES:  # its lines end in carriage returns alone
                break
    if rest := rest.rstrip(b"\x1a"):  # DOS ends a file with this byte
        yield np.frombuffer(rest + b"\n", np.uint8)


def _field(text: np.ndarray, starts: np.ndarray, position: list) -> np.ndarray:
    """One row of bytes for each record. Of several positions, that which starts with a century or is blank is taken."""
    if isinstance(position[0], int):
        return sliding_window_view(text, position[1] - position[0] + 1)[starts + position[0] - 1]
    field, *others = (_field(text, starts, each) for each in position)
    for other in others:
        fits = np.isin(other[:, :2].copy().view("S2")[:, 0], [b"19", b"20"]) | (other == ord(" ")).all(axis=1)
        field[fits] = other[fits]
    return field
