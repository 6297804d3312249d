"""Text to timestamps, as written: a time zone is ignored, and the order of day and month is never guessed."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catchfm.errors import UserError
from catchfm.sources.placeholders import LONG_AGO
from catchfm.sources.rows import DAY, NO_TIME

BAD = NO_TIME + 1

_MONTHS = pa.array(["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"])
_Y, _M, _D = r"(?P<year>\d{4})", r"(?P<month>\d\d?)", r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_NAME, _GAP, _WEEKDAY = r"(?P<name>[a-z]{3})[a-z]*", r"[-/., ]+", r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_FIELDS = {
    **{"%Y": _Y, "%m": _M, "%d": _D, "%b": _NAME, "%B": _NAME},
    **{"%y": r"(?P<short>\d\d)", "%Ey": r"(?P<minguo>\d{2,3})"},
}
_CLOCK = (
    r"(?:[ T:_,]*(?:(?P<before>[上下]午) ?)?(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?P<after>[ap]m)? ?(?:Z|UTC|GMT)? ?(?:[+-]\d\d?(?::?\d\d)?)?)?"
)
_PLAIN = (
    rf"{_Y}[-/.年 ]+{_M}[-/.月 ]+{_D}日?",
    rf"{_Y}(?P<month>\d\d)(?P<day>\d\d)(?:\.0)?",
    rf"{_WEEKDAY}{_D}[-/., ]*{_NAME}[-/., ]*{_Y}",
    rf"{_WEEKDAY}{_NAME}{_GAP}{_D}{_GAP}{_Y}",
    rf"{_Y}{_GAP}{_NAME}{_GAP}{_D}",
)
_PARTIAL = (rf"{_Y}(?:\.0)?", rf"{_Y}[-/]{_M}", rf"{_Y}(?P<month>\d\d)")
_DAY_FIRST, _MONTH_FIRST = rf"{_D}{_GAP}{_M}{_GAP}{_Y}", rf"{_M}{_GAP}{_D}{_GAP}{_Y}"
_PLACEHOLDER = r"^(0+|9{8}|0000-00-00.*|9999[-/]?12[-/]?31.*)$"
_YEARS = 1600, 2999
# Outside those years, these are the first and last days that databases can hold. Any other is a mistake.
_FIRST_DAYS = np.array(["0001-01-01", "0100-01-01", "1000-01-01"], "datetime64[D]")
_LAST_DAYS = np.array(["3000-01-01", "3000-12-31", "4000-01-01", "4000-12-31", "4712-12-31"], "datetime64[D]")


class DateReader:
    """Reads one file's dates. Its first rows settle, for each column, whether day or month comes first."""

    def __init__(self, date_format: str | None) -> None:
        self._stated = [_pattern(date_format)] if date_format else []
        self._patterns: dict[str, list[str]] = {}

    def settle(self, columns: dict[str, pa.Array]) -> str | None:
        """Choose the spellings of the columns that are new. Returns the name of one that could be read two ways."""
        new = {
            name: text for name, text in columns.items() if name not in self._patterns and text.null_count < len(text)
        }
        self._patterns |= dict.fromkeys(new, self._stated + list(_PLAIN))
        if self._stated:
            return None
        either = {
            name: pc.match_substring_regex(text, rf"^\d\d?{_GAP}\d\d?{_GAP}\d{{4}}") for name, text in new.items()
        }
        numeric = [name for name, found in either.items() if pc.mean(found).as_py() > 0.5]
        if not numeric:
            return None
        text = pa.concat_arrays([new[name] for name in numeric]).unique().drop_null()
        day_first, month_first = (_parse(text, [pattern], False) for pattern in (_DAY_FIRST, _MONTH_FIRST))
        only_day = (month_first == BAD) & (day_first != BAD)
        only_month = (day_first == BAD) & (month_first != BAD)
        if only_day.any() == only_month.any():
            return numeric[0]
        self._patterns |= {name: [_DAY_FIRST if only_day.any() else _MONTH_FIRST] for name in numeric}
        return None

    def read(self, column: str, text: pa.Array, partial: bool) -> np.ndarray:
        """Microseconds since 1970; NO_TIME for an empty value, and BAD for one that is no date."""
        encoded = text.dictionary_encode()
        patterns = self._patterns.get(column, []) + list(_PARTIAL if partial else ())
        return np.append(_parse(encoded.dictionary, patterns, partial), NO_TIME)[
            encoded.indices.fill_null(-1).to_numpy()
        ]


def from_typed(values: pa.Array) -> np.ndarray:
    """The same for a column of dates or timestamps."""
    values = pc.local_timestamp(values) if getattr(values.type, "tz", None) else values
    micros = values.cast(pa.timestamp("us"), safe=False).view(pa.int64()).fill_null(NO_TIME).to_numpy()
    return _in_range(micros)


def _in_range(micros: np.ndarray) -> np.ndarray:
    days = micros.astype("datetime64[us]").astype("datetime64[D]")
    year = days.astype("datetime64[Y]").astype(np.int64) + 1970
    absent = (micros == NO_TIME) | (year == 9999) | np.isin(days, _LAST_DAYS)
    outside = (year < _YEARS[0]) | (year > _YEARS[1])
    return np.select([absent, np.isin(days, _FIRST_DAYS), outside], [NO_TIME, LONG_AGO, BAD], micros)


def _pattern(date_format: str) -> str:
    """A time of day is always allowed, so only the date's part of the format counts."""
    parts = re.split(r"(%E?.)", re.split(r"[ T:_,]*%[HIT]", date_format)[0])
    fields = parts[1::2]
    if sorted(field[-1].lower().replace("b", "m") for field in fields) != ["d", "m", "y"] or set(fields) - set(_FIELDS):
        raise UserError(f"data.date_format '{date_format}' must give a day, a month and a year, as %d/%m/%Y does.")
    pattern = "".join(_FIELDS.get(part) or re.escape(part) for part in parts)
    # With nothing between the fields, only their widths divide them.
    return pattern if all(parts[2:-1:2]) else pattern.replace(r"\d\d?", r"\d\d")


def _parse(text: pa.Array, patterns: list[str], partial: bool) -> np.ndarray:
    if patterns[:1] == [_PLAIN[0]]:
        with suppress(pa.ArrowInvalid):
            return from_typed(text.cast(pa.timestamp("us")))
    micros = np.where(pc.match_substring_regex(text, _PLACEHOLDER).to_numpy(zero_copy_only=False), NO_TIME, BAD)
    left = np.flatnonzero(micros == BAD)
    text = pc.replace_substring_regex(text, r"^(\d{4}-\d\d-\d\d[ T]\d\d)$", r"\1:00")  # an hour alone, as above
    for pattern in patterns:
        parts = pc.extract_regex(text.take(left), f"(?i)^{pattern}{_CLOCK}$")
        matched = parts.is_valid().to_numpy(zero_copy_only=False)
        if matched.any():
            micros[left[matched]] = _assemble(parts.drop_null(), partial)
            left = left[~matched]
    return micros


def _assemble(parts: pa.StructArray, partial: bool) -> np.ndarray:
    text = {field.name: pc.utf8_lower(parts.field(field.name)) for field in parts.type}

    def number(name: str) -> np.ndarray:
        return pc.utf8_lpad(text[name], 1, "0").cast(pa.float64()).to_numpy() if name in text else np.ones(len(parts))

    year, month, day, hour, minute, second = map(number, ("year", "month", "day", "hour", "minute", "second"))
    if "minguo" in text:
        year = number("minguo") + 1911
    if "short" in text and partial:
        year = np.zeros(len(parts))  # no date, since the rule below would have someone born in 1950 born in 2050
    elif "short" in text:
        year = number("short") + np.where(number("short") < 69, 2000, 1900)
    if "name" in text:
        month = pc.index_in(text["name"], _MONTHS).fill_null(-2).to_numpy() + 1
    if partial:
        month = np.where(month == 0, 1, month)
        day = np.maximum(day, 1)
    half = pc.binary_join_element_wise(text["before"], text["after"], "").to_numpy(zero_copy_only=False)
    is_time = (hour < 24) & (minute < 60) & (second < 60)
    hour = np.where(half == "", hour, hour % 12 + 12 * ((half == "pm") | (half == "下午")))
    first = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    days = first.astype("datetime64[D]") + (day - 1).astype(np.int64)
    valid = (days.astype("datetime64[M]") == first) & (month >= 1) & (month <= 12) & (year > 0) & is_time
    clock = np.minimum(np.rint((hour * 3600 + minute * 60 + second) * 1e6).astype(np.int64), DAY - 1)
    return np.where(valid, _in_range(days.astype(np.int64) * DAY + clock), BAD)
