"""Input past a limit of docs/limits.md gets one sentence that names it, and input at the limit is read."""

import gzip
import io
import re
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from catchfm.base import limits
from catchfm.config import load_config
from catchfm.errors import UserError
from catchfm.sources.tables import block, bounded
from tests.sources.reading import converted, listed

HEADER = "subject_id,time,code,numeric_value,unit\n"
ROW = "1,2015-01-01,LAB/1,5,mg\n"


def refused(limit):
    return pytest.raises(UserError, match=f"^[^\n]{{1,400}} more than the limit of {limit:,} [^\n]+$")


def row(subject_id="2", code="LAB/2", value="5", unit="mg"):
    return f"{subject_id},2015-01-02,{code},{value},{unit}\n"


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


def test_the_manual_gives_every_limit():
    manual = (Path(__file__).parents[1] / "docs" / "limits.md").read_text()
    stated = re.findall(r"^\|[^|]+\| ([\d,]+) ", manual, re.MULTILINE)
    assert sorted(stated) == sorted(f"{value:,}" for name, value in vars(limits).items() if name.isupper())


@pytest.mark.parametrize(
    ("cell", "limit"),
    [
        ("subject_id", limits.ID_BYTES),
        ("code", limits.CODE_CHARACTERS),
        ("unit", limits.CODE_CHARACTERS),
        ("value", limits.CELL_BYTES),
    ],
)
def test_a_cell_is_read_up_to_its_limit(tmp_path, cell, limit):
    events = converted(tmp_path, "table", {"a.csv": HEADER + ROW + row(**{cell: "x" * limit})})
    assert events.info["events"] == 2
    with refused(limit):
        converted(tmp_path, "table", {"a.csv": HEADER + ROW + row(**{cell: "x" * (limit + 1)})})


TOO_LONG = {
    "list of codes": (limits.CODE_LIST_BYTES, lambda: HEADER + row(code="ICD9CM/" + "401.9;" * 2000)),
    "prefix on prefix": (limits.CODE_CHARACTERS, lambda: HEADER + row(code="ICD/" * 2000 + "162")),
    "cell with no quote": (limits.LINE_BYTES, lambda: HEADER + ROW + row(value="x" * 9_000_000)),
    "quoted cell of many lines": (limits.CELL_BYTES, lambda: HEADER + row(value='"' + "note\n" * 2_000_000 + '"')),
    "header": (limits.HEADER_BYTES, lambda: "a_column," * 120_000 + HEADER),
}


@pytest.mark.parametrize("name", TOO_LONG)
def test_long_text_is_named_for_what_it_is(tmp_path, name):
    limit, text = TOO_LONG[name]
    with pytest.raises(UserError, match=f"more than the limit of {limit:,} "):
        converted(tmp_path, "table", {"a.csv": text()})


@pytest.mark.parametrize(("column", "limit"), [("code", limits.CODE_CHARACTERS), ("text_value", limits.CELL_BYTES)])
@pytest.mark.parametrize("source", ["meds", "table"])
def test_parquet_has_the_same_limits(tmp_path, source, column, limit):
    columns = {"subject_id": [1], "time": pa.array([0], pa.timestamp("us")), "code": ["LAB/1"]}
    with refused(limit):
        converted(tmp_path, source, {"data/a.parquet": parquet(**columns | {column: ["x" * (limit + 1)]})})


@pytest.mark.parametrize("repeated", [ROW, "\n"])
@pytest.mark.parametrize("name", ["a.csv.gz", "a.zip"])
def test_an_archive_may_unpack_only_so_far(tmp_path, monkeypatch, name, repeated):
    def packed(size):
        text = (HEADER + ROW + repeated * (size // len(repeated))).encode()
        with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as files:
            files.writestr("a.csv", text)
        return {name: archive.getvalue() if name.endswith("zip") else gzip.compress(text)}

    monkeypatch.setattr(bounded, "_FREE_BYTES", 50_000)
    assert listed(converted(tmp_path, "table", packed(40_000))) == {"1": ["2015-01-01 LAB/1"]}
    with refused(limits.UNPACKED_PER_PACKED_BYTE):
        converted(tmp_path, "table", packed(1_000_000))


@given(st.lists(st.tuples(st.integers(0, 12), st.sampled_from(["\n", "\r", "\r\n"]))), st.integers(1, 30))
def test_a_long_line_is_found_however_the_reads_divide_it(lines, size):
    text = "".join("x" * length + end for length, end in lines).encode()
    stream = bounded.BoundedStream(io.BytesIO(text), lambda: len(text), "a.csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bounded, "LINE_BYTES", 10)
        if all(length <= 10 for length, _ in lines):
            assert b"".join(iter(lambda: stream.read(size), b"")) == text
        else:
            with refused(10):
                list(iter(lambda: stream.read(size), b""))


def test_a_block_of_long_rows_has_fewer_of_them(monkeypatch):
    monkeypatch.setattr(block, "_MOST_BYTES", 10_000)
    short, long = (pa.record_batch({"note": ["x" * length] * 10}) for length in (1, 600))
    assert list(map(len, block.gathered([short] * 5))) == [50]
    assert list(map(len, block.gathered([long] * 5))) == [20, 20, 10]


def test_settings_nest_only_so_deep_however_they_are_given(tmp_path):
    def file(text):
        (path := tmp_path / "config.yaml").write_text(text)
        return str(path)

    def nest(levels):
        return {"a": nest(levels - 1)} if levels else 1

    deepest = nest(limits.NESTING_LEVELS - 1)
    assert load_config(file(f"trainer: {deepest}"), with_model=False).trainer == deepest
    by_aliases = "".join(f"k{level}: &k{level} [*k{level - 1}]\n" for level in range(1, 100))
    for text in (f"trainer: {nest(limits.NESTING_LEVELS)}", "k0: &k0 1\n" + by_aliases, "a." * 100 + "a: 1"):
        with refused(limits.NESTING_LEVELS):
            load_config(file(text), with_model=False)
    for overrides in ([f"trainer={nest(100)}"], ["a." * 2000 + "a=1"], {"trainer": nest(100)}):
        with refused(limits.NESTING_LEVELS):
            load_config(None, overrides, with_model=False)
    with refused(limits.YAML_BYTES):
        load_config(file(ROW * 50_000), with_model=False)


def test_a_recipe_may_stand_for_only_so_much(tmp_path):
    files = {"a.csv": HEADER + ROW}
    for ranges in (["dx{1..100000000}"], ["dx{1..6000}", "px{1..6000}"]):
        with refused(limits.RANGE_COLUMNS):
            converted(tmp_path, "table", files, columns={"code": ranges})
    doubling = "".join(f"  d{level}: $d{level - 1} + $d{level - 1}\n" for level in range(1, 60))
    (recipe := tmp_path / "recipe.yaml").write_text(f"extends: table\ndefine:\n  d0: '1'\n{doubling}")
    with refused(limits.YAML_BYTES):
        converted(tmp_path, recipe, files)
