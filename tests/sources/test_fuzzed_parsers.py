"""Our parsers on text that nobody planned for. They read it, count it or refuse it, and never make something up."""

import math
import re
from contextlib import suppress
from datetime import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catchfm.base.schema import typed_date
from catchfm.errors import UserError
from catchfm.sources import codes, icd
from catchfm.sources.account import Tally
from catchfm.sources.ids import canonical_ids
from catchfm.sources.notation import Notation
from catchfm.sources.results import read_result
from catchfm.sources.rows import NO_TIME
from catchfm.sources.tables.dates import BAD, DateReader
from catchfm.sources.units import spell_unit
from catchfm.sources.values import ValueReader, Words

fuzzed = settings(max_examples=40)
ODD = ["", " ", "\n", "\0", "\N{ARABIC-INDIC DIGIT THREE}", "\N{FULLWIDTH DIGIT ONE}", "²", "ß", "İ", "癌"]


def mixed(parts, *, joined_by=""):
    """Batches of cells made of these parts, with odd characters among them. One draw gives many, which is quick."""

    def cells(seed):
        random = np.random.default_rng(seed)
        pool = [*parts.split() * 3, *joined_by * 3, *ODD]
        return ["".join(pool[n] for n in random.integers(len(pool), size=size)) for size in random.integers(1, 9, 50)]

    return st.integers(0, 2**32).map(cells)


def damaged(valid, characters):
    """Batches of those cells, each with up to three characters replaced, added or lost."""

    def cells(seed):
        random = np.random.default_rng(seed)
        pool = [*characters, *ODD]
        found = []
        for cell in random.choice(valid, 50).tolist():
            for place, lost, new in random.integers([len(cell), 2, len(pool)], size=(random.integers(4), 3)):
                cell = cell[:place] + pool[new] + cell[place + lost :]
            found.append(cell)
        return found

    return st.integers(0, 2**32).map(cells)


def read_dates(cells, partial=False):
    reader, text = DateReader(None), pa.array(cells, pa.string())
    reader.settle({"time": pa.array(["2010-01-01"])})
    return reader.read("time", text, partial).tolist()


DATES = damaged(
    [
        "2012-02-29T08",
        "2012-02-29 23:59:59",
        "2012-02-29T08:05:00+08:00",
        "20120229",
        "29Feb2012",
        "Feb 29, 2012 1:05 PM",
    ],
    "0123456789-/:. TZ+",
)


@fuzzed
@given(DATES, st.booleans())
def test_a_date_does_not_depend_on_its_neighbours(cells, partial):
    assert read_dates(cells, partial)[:8] == [read_dates([cell], partial)[0] for cell in cells[:8]]


@fuzzed
@given(DATES)
def test_a_date_that_python_knows_has_its_day_and_time(cells):
    for cell, micros in zip(cells, read_dates(cells), strict=True):
        with suppress(ValueError):
            written = datetime.fromisoformat(cell).replace(tzinfo=None)
            if micros not in (BAD, NO_TIME) and written.year >= 1600 and cell[10:11] in ("", " ", "T"):
                assert np.datetime64(micros, "us") == np.datetime64(written), cell
        with suppress(UserError):
            assert f"{typed_date(cell, 'key').year:04}" in cell or not cell.isascii()


@fuzzed
@given(mixed("%d %m %Y %y %Ey %b %H %M % / - ( [ \\"))
def test_any_date_format_is_used_or_refused(formats):
    for date_format in formats:
        with suppress(UserError):
            reader, text = DateReader(date_format), pa.array(["2012-02-29", "29/02/12"])
            reader.settle({"time": text})
            assert len(reader.read("time", text, False)) == 2


CODES = mixed(
    "ICD9CM/ ICD10CM/ ICD/ ICD10/ 9/ SNOMED/ NDC/ CPT4/ Gender/ FAMILY/ REGISTRY/ ATTRIBUTE/ DIAGNOSIS//ICD//9// "
    "http://hl7.org/fhir/sid/icd-10-cm/ //start 162 162.9 4019 C34 C34.90 E849.0 V10 0BJ08ZZ "
    "12345-678-9 R/O cancer . 0",
    joined_by=" ,;|/(?-",
)


@fuzzed
@given(CODES)
def test_any_cell_is_read_and_a_diagnosis_keeps_its_spelling(cells):
    for cell in cells:
        for reading in codes.read(cell):
            [code, *others] = reading.candidates
            assert len(others) <= 1
            if code.startswith(("ICD9CM/", "ICD10CM/")) and not (others or codes.misshapen(code)):
                assert codes.spell(code) == code, cell


@pytest.mark.parametrize(
    ("cell", "code"), [("ICD9CM/1629.", "ICD9CM/162.9"), ("ICD/C3490.", "ICD10CM/C34.90"), ("ICD9CM/,/", "")]
)
def test_stray_marks_around_a_code_are_no_part_of_it(cell, code):
    assert codes.spell(cell) == code


@fuzzed
@given(st.data(), st.sampled_from(["ICD9CM", "ICD10CM"]), st.sampled_from([",", "; ", "|", " ", "', '"]), st.booleans())
def test_a_list_of_official_codes_gives_each_of_them(data, system, separator, with_dots):
    bare = data.draw(st.lists(st.sampled_from(icd._sorted_codes(system)), min_size=1, max_size=6))
    spelt = [icd.dotted(system, code) for code in bare]
    readings = codes.read(f"{system}/{separator.join(spelt if with_dots else bare)}")
    assert [reading.candidates[0] for reading in readings] == [f"{system}/{code}" for code in spelt]


@fuzzed
@given(
    mixed("1 0 5 234 . , - + e E99 e999 < >= x10^ mg /dL % H pos inf NaN ' 10*3", joined_by=" "), st.sampled_from(".,")
)
def test_a_result_is_one_thing_and_the_quick_reader_agrees(cells, mark):
    results = [read_result(cell, mark) for cell in cells]
    for result in results:
        assert [math.isfinite(result.number), bool(result.category), bool(result.lost)].count(True) == 1
        assert spell_unit(result.unit) == result.unit
    tally = Tally()
    values = ValueReader(Words(), tally, {"text_value": Notation(mark)}).read({"text_value": pa.array(cells)})
    numbers = np.array([result.number for result in results], np.float32)
    np.testing.assert_array_equal(values.get("numeric_value", np.nan), numbers)
    assert tally.kept + tally.dropped.total() == len(cells)


@fuzzed
@given(st.decimals(-(10**9), 10**9, places=3), st.sampled_from(["", ",", " ", "'"]), st.sampled_from(".,"))
def test_a_number_is_read_however_a_locale_writes_it(number, grouping, mark):
    written = f"{number:,}".translate(str.maketrans({",": "." if grouping == mark else grouping, ".": mark}))
    assert read_result(written, mark).number == float(number)


@fuzzed
@given(damaged(["1234567", "1234567.0", "1,234,567", "3.6e+07", "3.6E7", "007", "A-17"], "0123456789.,eE+-"))
def test_an_id_stays_or_becomes_the_number_that_it_says(cells):
    for cell in cells[:15]:
        with suppress(UserError):
            [spelt] = canonical_ids(pa.array([cell]), "a.csv").to_pylist()
            assert canonical_ids(pa.array([spelt]), "a.csv").to_pylist() == [spelt]
            if spelt != cell and "e" in cell.lower():
                assert Decimal(spelt) == Decimal(cell.replace(",", "."))
            elif spelt != cell:
                assert re.sub(r"\D", "", cell).startswith(spelt.lstrip("-"))
