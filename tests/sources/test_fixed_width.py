import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catchfm.errors import UserError
from catchfm.sources.tables import fixed_width
from catchfm.sources.tables.files import File

LAYOUTS = {9: {"id": [1, 2], "code": [7, 9]}, 10: {"id": [1, 2], "code": [8, 10]}}
RECORD = "P7肺癌162".encode("cp950")


def read(folder, content, block_bytes=1 << 20):
    (folder / "a.dat").write_bytes(content)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fixed_width, "BLOCK_BYTES", block_bytes)
        blocks = list(fixed_width.read_fixed_width(File(folder / "a.dat"), LAYOUTS))
    return [row for block in blocks for row in zip(*(v.to_pylist() for v in block.columns.values()), strict=True)]


def plain_loop(content):
    """The rows, or None for a file that must be refused."""
    lines = content.removeprefix(b"\xef\xbb\xbf").rstrip(b"\x1a").split(b"\n")
    lines = [line.removesuffix(b"\r") for line in lines if line not in (b"", b"\r")]
    if lines and ({len(line) for line in lines} != {len(lines[0])} or len(lines[0]) not in LAYOUTS):
        return None
    rows = [[line[first - 1 : last] for first, last in LAYOUTS[len(line)].values()] for line in lines]
    if not all(re.fullmatch(b"[ -~]*", value) for row in rows for value in row):
        return None
    return [tuple(value.decode() for value in row) for row in rows]


def test_positions_count_bytes_and_line_endings_do_not_count(tmp_path):
    assert read(tmp_path, RECORD + b"\r\n\r\n" + RECORD + b"\n" + RECORD + b"\x1a") == [("P7", "162")] * 3


def test_a_record_of_another_length_is_refused_even_if_another_era_has_it(tmp_path):
    with pytest.raises(UserError, match=r"Line 3 of .* has 9 bytes and the first has 10"):
        read(tmp_path, (RECORD + b"9\n") * 2 + RECORD)
    with pytest.raises(UserError, match=r"Line 1 of .* has 8 bytes, but this table's records have 9 or 10"):
        read(tmp_path, RECORD[:-1])


@settings(max_examples=400)
@given(
    records=st.integers(0, 8),
    ending=st.sampled_from([b"\n", b"\r\n"]),
    edits=st.lists(
        st.tuples(st.integers(0, 90), st.integers(0, 12), st.binary(max_size=2) | st.just(b"\n")), max_size=3
    ),
    block_bytes=st.integers(12, 100),
)
def test_a_damaged_file_is_read_as_a_plain_loop_reads_it_or_refused(
    tmp_path_factory, records, ending, edits, block_bytes
):
    content = bytearray((RECORD + ending) * records)
    for start, length, new in edits:
        content[start : start + length] = new
    try:
        found = read(tmp_path_factory.getbasetemp(), bytes(content), block_bytes)
    except UserError:
        found = None
    assert found == plain_loop(bytes(content))
