"""Finds the codes in a cell that holds several, or a code and its description."""

import re

from catchfm.sources.icd import is_official_diagnosis

_ICD_CODE = re.compile(r"\d{3,5}|\d{2,5}\.\d{1,2}|E\d{3}\.\d|[A-Z]\d[\dA-Z]\.?[\dA-Z]{0,4}|(?=\w*\d)\w{7}")
_SHAPES = {
    "SNOMED": re.compile(r"\d{6,18}"),
    "CPT4": re.compile(r"\w\d{3}\w(-\w\w)*"),
    "HCPCS": re.compile(r"\w\d{3}\w(-\w\w)*"),
    "NDC": re.compile(r"\d{9,12}|\d{4,5}-\d{3,4}-\d\d?"),
    "RxNorm": re.compile(r"\d{3,8}"),
    "ATC": re.compile(r"[A-Z]\d\d([A-Z]{1,2}(\d\d)?)?"),
    "LOINC": re.compile(r"\d{1,6}-\d"),
    "NHIDRUG": re.compile(r"[A-Z]\w{9}"),
    "NHIORDER": re.compile(r"\d{5}[A-Z]"),
}
_DECIMAL_COMMA = re.compile(r"(?<![\w.])(E?\d{2,3}|[A-Z]\d[\dA-Z]),(\d\d?|\d{2,3}[A-Z])(?![\w.])")
_ICD_TOKEN = re.compile(r"(\W*)(\w+(?:\.\w+)*)")
_LIST_MARKS = re.compile(r"""[\s,;|/()\[\]{}'"]+""")

# Words before a code, or a mark after it. German outpatient claims add V, A or Z, and then the side.
_DOUBTS = {
    "SUSPECTED/": re.compile(r"^(\?|R/O\b|RULE[ -]OUT\b|SUSPECT|POSSIBLE\b|PROBABLE\b)|\d\s*\?$|^\S+\d V( ?[RLB])?$"),
    "RULED_OUT/": re.compile(r"^RULED[ -]OUT\b|^\S+\d A( ?[RLB])?$"),
    "FAMILY/": re.compile(r"^(FHX?|FAMILY H(ISTORY|X))\b"),
    "HISTORY/": re.compile(r"^(HX|H/O|(PERSONAL )?HISTORY OF)\b|^\S+\d Z( ?[RLB])?$"),
}


def listed_values(system: str, cell: str) -> list[str]:
    """The codes of a system other than ICD. A cell that is no list of them is one code, whatever it holds."""
    shape = _SHAPES.get(system)
    if not shape or cell.isalnum() or "//" in cell:
        return [cell]
    undescribed = re.sub(r"\|[^|\d][^|]*\||\s[-\u2013:]\s[^;|]*", " ", cell.upper())
    values = [value for value in _LIST_MARKS.split(undescribed) if value]
    if values and all(shape.fullmatch(value) for value in values):
        return values
    if system == "SNOMED":
        return shape.findall(cell) or [cell]
    return [cell]


def icd_values(cell: str) -> list[str]:
    """The ICD codes in a cell, in capitals. A cell with none is one value.

    In "401,9; C34.90 - cancer of lung, 150 mm (Z72.0)" they are 401.9, C34.90 and Z72.0.
    """
    cell = cell.upper()
    if cell.replace(".", "", 1).isalnum():
        return [cell]
    cell = _DECIMAL_COMMA.sub(r"\1.\2", cell)
    joined = cell.replace(" ", "")
    if re.fullmatch(r"[A-Z]? ?\d{2,3} ?\.? ?\d{0,2}", cell):
        return [joined]  # C 34.90, or 162 9
    values, in_words = [], False
    for token in _ICD_TOKEN.finditer(cell):
        before, value = token.groups()
        if _ICD_CODE.fullmatch(value) and (not in_words or _stands_apart(before, value, cell[token.end() :])):
            values.append(value)
            in_words = False
        elif not value.isdigit():
            in_words = True
    return values or [joined if re.fullmatch(r"[\w.]+", joined) else cell]


def qualifier_in(cell: str, value: str) -> str:
    """What the words of a cell say of its ICD code. A Z or V code says it by itself."""
    if len(cell) == len(value) or value.startswith(("Z", "V")):
        return ""
    return next((qualifier for qualifier, words in _DOUBTS.items() if words.search(cell.upper())), "")


def _stands_apart(before: str, value: str, after: str) -> bool:
    """Whether a token among words is a code. "Vitamin B12" and "1500 grams" hold none."""
    if not is_official_diagnosis(value):
        return False
    opens_item = bool(re.search(r"[;|\n]", before))
    opens_brackets = before.rstrip().endswith(("(", "[")) and bool(re.match(r"\s*[)\],;]", after))
    has_description = "," in before and bool(re.match(r"\s+[-\u2013]\s|:", after))
    unmistakable = value[0].isalpha() and len(value) > 3
    ends_item = "." in value and bool(re.match(r"\s*($|[)\],;|])", after)) and not re.search(r"[<>=]", before)
    return opens_item or opens_brackets or has_description or unmistakable or ends_item
