from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from catchfm.errors import UserError
from catchfm.sources.rows import NO_TIME
from catchfm.sources.tables.dates import BAD, DateReader


def read(*values, date_format=None, partial=False):
    reader, text = DateReader(date_format), pa.array(values, pa.string())
    if reader.settle({"time": text}):
        return "unclear"
    named = {BAD: "bad", NO_TIME: None}
    return [
        named.get(v, str(np.datetime64(v, "us"))[:16].removesuffix("T00:00"))
        for v in reader.read("time", text, partial).tolist()
    ]


@pytest.mark.parametrize(
    "text",
    ["2010-03-04", "20100304", "2010/3/4", "2010.03.04", "4-Mar-2010", "04MAR2010", "March 4th, 2010", "2010年3月4日"],
)
def test_unambiguous_spellings(text):
    assert read(text) == ["2010-03-04"]


@pytest.mark.parametrize(
    "clock", [" 23:30:00+08:00", "T23:30:00.123456789Z", " 23:30-0500", " 11:30 PM", " 下午 11:30:00", "23:30:00"]
)
def test_the_time_is_taken_as_written(clock):
    assert read("2011-05-06" + clock) == ["2011-05-06T23:30"]


@pytest.mark.parametrize(
    "text",
    ["2010-02-30", "20101301", "04/03/10", "40241", "2010", "0099-03-04", "soon", "4 Foo 2010", "2010-03-04 25:00 PM"],
)
def test_what_is_no_date_is_bad(text):
    assert read("2010-03-04", text) == ["2010-03-04", "bad"]


def test_an_hour_alone_is_read_beside_other_spellings_too():
    assert read("2010-03-04T08", "4 Mar 2010") == [*read("2010-03-04T08"), "2010-03-04"]


def test_the_order_of_day_and_month_must_be_proved_or_stated():
    assert read("04/03/2010", "25/03/2010") == ["2010-03-04", "2010-03-25"]
    assert read("04/03/2010", "3/25/2010") == ["2010-04-03", "2010-03-25"]
    assert read("04/03/2010") == read("25/03/2010", "03/25/2010") == "unclear"
    assert read("2010-03-04", "25/03/2010") == ["2010-03-04", "bad"]
    assert read("04/03/2010", "03/25/2010", date_format="%d/%m/%Y") == ["2010-03-04", "bad"]


def test_stated_formats():
    assert read("0990304", "1031231", date_format="%Ey%m%d") == ["2010-03-04", "2014-12-31"]
    assert read("04.03.10 08:15", date_format="%d.%m.%y %H:%M") == ["2010-03-04T08:15"]
    assert read("04.03.50", date_format="%d.%m.%y", partial=True) == ["bad"]
    with pytest.raises(UserError, match="a day, a month and a year"):
        read("x", date_format="DD/MM/YYYY")


def test_a_partial_birth_is_its_first_day_and_a_placeholder_is_empty():
    assert read("1950", "195003", "1950-03", "19500300", "19503", partial=True) == [
        "1950-01-01",
        *["1950-03-01"] * 3,
        "bad",
    ]
    assert read("00000000", "9999-12-31", None) == [None] * 3


@given(
    st.lists(st.datetimes(datetime(1900, 1, 1), datetime(2210, 1, 1)), min_size=1),
    st.sampled_from(["%Y-%m-%d %H:%M:%S", "%d/%m/%Y %I:%M %p", "%m%d%Y %H:%M", "%d%b%Y:%H:%M:%S"]),
)
def test_reads_what_strftime_writes(times, date_format):
    expected = [time.isoformat()[:16].removesuffix("T00:00") for time in times]
    assert read(*(time.strftime(date_format) for time in times), date_format=date_format) == expected
