"""Gives each unit one spelling. No unit is ever converted into another."""

import re
import unicodedata
from functools import lru_cache

from catchfm.base.limits import CODE_CHARACTERS, require_within

_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_PLAIN = str.maketrans("\N{MINUS SIGN}\N{MULTIPLICATION SIGN}\N{RIGHT SINGLE QUOTATION MARK}", "-x'")
# Each spelling, with a pattern of the others in lower case.
_SYNONYMS = {
    "%": "percent|pct",
    "g": "gm|grams?",
    "kg": "kgs|kilograms?",
    "mg": "milligrams?",
    "ug": "mcg|micrograms?",
    "lb": "lbs|lb_av|pounds?",
    "in": "inch|inches|in_i|in_us",
    "cm": "centimet(er|re)s?",
    "s": "secs?|seconds?",
    "min": "mins|minutes?",
    "h": "hrs?|hours?",
    "d": "days?",
    "years": "yrs?|year",
    "L": "l|lit(er|re)s?",
    "dL": "dl",
    "mL": "ml",
    "uL": "ul|mcl",
    "nL": "nl",
    "fL": "fl",
    "U": "u|units?",
    "mU": "mu",
    "kU": "ku",
    "IU": "iu",
    "mIU": "miu",
    "uIU": "uiu",
    "mEq": "meq",
    "mmHg": "mmhg",
    "kPa": "kpa",
    "umol": "mcmol",
    "degC": "degc|°c|cel|celsius",
    "degF": "degf|°f|fahrenheit",
}
_OTHERS = {"ng", "pg", "mm", "m", "oz", "ms", "mol", "mmol", "nmol", "pmol", "bpm", "ppm"}


@lru_cache(maxsize=1 << 12)
def spell_unit(written: str) -> str:
    """MG/DL is mg/dL, and x10E9/l is 10^9/L. A bare number, such as a claim's count of units, is no unit."""
    require_within(len(written), CODE_CHARACTERS, "characters", "A unit has", "check that its column holds no notes")
    text = re.sub(r"[\s\[\]]", "", plain_characters(written)).lower().replace("μ", "u")
    if re.fullmatch(r"[\d.,_?-]*", text):
        return ""
    if text.startswith("omop/"):
        return text.upper()
    text = re.sub(r"^[x*]?10(\*\*?|\^|e)(?=\d)", "10^", text)
    text = re.sub(r"^(k|thou|thous|thousand)/", "10^3/", text)
    text = re.sub(r"(?<=m)\^(?=\d)", "", text)
    return "/".join(map(_spell_part, text.split("/")))


def is_unit(written: str) -> bool:
    """Whether the text after a number is its unit, unlike that in `2b`, `120/80` or `3 tubes clotted`."""
    spelt = spell_unit(written)
    is_ratio = re.fullmatch(r"([^\W\d]+|10\^\d+)?/[\d.]*[^\W\d][\w./{}]*", spelt) and len(written.split()) <= 3
    return bool(is_ratio) or spelt in _OTHERS or (spelt in _SYNONYMS and spelt != "d")


def plain_characters(text: str) -> str:
    """Full-width digits, odd spaces and the minus sign as their usual characters, and 10⁹ as 10^9."""
    text = re.sub(rf"(?<=10)(?=[{_SUPERSCRIPTS}])", "^", text)
    return unicodedata.normalize("NFKC", text).translate(_PLAIN)


def _spell_part(part: str) -> str:
    return next((spelt for spelt, others in _SYNONYMS.items() if re.fullmatch(others, part)), part)
