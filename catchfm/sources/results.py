"""Reads one result as it is written: a number with its bound and unit, or a category."""

import math
import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from catchfm.sources.units import is_unit, plain_characters, spell_unit

LONGEST_CATEGORY = 60  # characters

# Each category, with a pattern of its other spellings. These are kept however rare they are.
USUAL_CATEGORIES = {
    "positive": r"pos|positi[fv]|\+|\(\+\)|\+ve|陽性",
    "negative": r"neg|negati[fv]|\(-\)|-ve|陰性",
    "detected": "det",
    "not detected": "not det|none detected|undetected",
    "reactive": "react",
    "nonreactive": "non[- ]?react(ive)?|not reactive",
    "normal": "norm|wnl|within normal limits",
    "abnormal": "abn|abnorm",
    "equivocal": "equiv",
    "trace": "tr",
    "high": "hi",
    "low": "lo",
    "yes": "true",
    "no": "false",
}
_NUMBER = re.compile(
    r"""
    (?: (?P<below> < | (?i:less\ than) ) | (?P<above> > | (?i:(?:greater|more)\ than) ) | [<>]= | =[<>] | [≤≥=~] )? \ *
    (?P<sign> [-+] )?
    (?P<digits> \d{1,3} (?:[\ ']\d{3})+ (?!\d) (?:[.,]\d+)? | [.,]?\d[\d.,]* )
    (?: (?: [eE] | \ ?[x*]\ ?10\^ (?=[-+]?\d+$) ) (?P<exponent> [-+]?\d+ ) )?
    (?P<unit> .*? )
    (?: \ * \* | \ + \(? (?: HH? | LL? | (?i:high|low) ) \)? )?  # a laboratory's flag
    """,
    re.VERBOSE | re.ASCII,
)
_LARGEST = float(np.finfo(np.float32).max)


class Result(NamedTuple):
    number: float = math.nan
    unit: str = ""
    category: str = ""
    lost: str = ""  # why there is neither a number nor a category


def read_result(written: str, decimal_mark: str = ".") -> Result:
    """`decimal_mark` decides only what the number itself leaves open, as 1,234 does."""
    text = _tidy(written)
    if len(text) > LONGEST_CATEGORY:
        return Result(lost="of free text")
    return _read_short(text, decimal_mark)


@lru_cache(maxsize=1 << 16)
def _read_short(text: str, decimal_mark: str) -> Result:
    if (match := _match_number(text)) and (marks := _possible_marks(match["digits"])):
        return _number(match, decimal_mark if decimal_mark in marks else marks)
    text = text.lower().rstrip(". ")
    if re.fullmatch(r"[-+]?(inf|infinity|∞)", text):
        return Result(lost="infinite")
    if re.fullmatch(r"[-_?*/#. ]*|nan|null|#?n/?a|#(div/0|value|num|ref|name|null)[!?]", text):
        return Result(lost="that say nothing")
    usual = (category for category, others in USUAL_CATEGORIES.items() if re.fullmatch(others, text))
    return Result(category=next(usual, text))


def decimal_marks(written: str) -> str:
    """What the decimal mark of a number with a point or a comma may be: one of the two, or both."""
    match = _match_number(_tidy(written))
    return _possible_marks(match["digits"]) if match and re.search("[.,]", match["digits"]) else ""


def _tidy(written: str) -> str:
    return " ".join(plain_characters(written).split())


def _match_number(text: str) -> re.Match[str] | None:
    match = _NUMBER.fullmatch(text)
    return match if match and (not match["unit"] or is_unit(match["unit"])) else None


def _possible_marks(digits: str) -> str:
    digits = re.sub("[ ']", "", digits)
    return "".join(
        mark
        for mark, separator in (".,", ",.")
        if re.fullmatch(rf"(\d*|[1-9]\d?\d?([{separator}]\d\d\d?)*[{separator}]\d{{3}})([{mark}]\d*)?", digits)
    )


def _number(match: re.Match[str], decimal_mark: str) -> Result:
    digits = re.sub(rf"[^\d{decimal_mark}]", "", match["digits"]).replace(",", ".")
    number = float(f"{match['sign'] or ''}{digits}e{match['exponent'] or 0}")
    if abs(number) >= _LARGEST:
        return Result(lost="infinite")
    if number and (match["below"] or match["above"]):
        # The next number that float32 has, so that <5 reads as 5 and still ranks under it.
        number = float(np.nextafter(np.float32(number), np.float32(-np.inf if match["below"] else np.inf)))
    return Result(number, spell_unit(match["unit"]))
