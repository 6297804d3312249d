"""Finds the codes in a cell that holds several, or a code and its description."""

import re
import unicodedata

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
_ICD_TOKEN = re.compile(r"(?<!\W)(\W*+)(\w+(?:\.\w+)*)")
_LIST_MARKS = re.compile(r"""[\s,;|/()\[\]{}'"]+""")

_NO_WORDS = {"NA", "NAN", "NULL", "NONE", "AND", "C"}  # gaps in a printed list, and R's c()

_WORDS = {
    "SUSPECTED/": re.compile(r"\?|(R/O|RULE[ -]OUT|SUSPECT\w*|POSSIBLE|PROBABLE|PROVISIONAL|UNCONFIRMED)\b"),
    "RULED_OUT/": re.compile(r"(RULED[ -]OUT|EXCLUDED|NO (EVIDENCE|HISTORY|HX)|NEGATIVE FOR)\b"),
    "FAMILY/": re.compile(r"(FHX?|FAMILY H(ISTORY|X))\b"),
    "HISTORY/": re.compile(r"(HX|H/O|(PERSONAL )?HISTORY( OF)?)\b"),
}
_CLAUSE_MARKS = re.compile(r"""[,:()\[\]'"]|\s[-\u2013]\s""")
# German outpatient claims add V, A or Z to a code, and then the side.
_MARK_AFTER = re.compile(r"( ?\?| [VAZ])(?: ?[RLB])?\s*(?:$|[,;|])")
_MARKS = {"?": "SUSPECTED/", "V": "SUSPECTED/", "A": "RULED_OUT/", "Z": "HISTORY/"}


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
        return re.findall(r"(?<![\w.])\d{6,18}\b", cell) or [cell]
    return [cell]


def icd_values(cell: str) -> list[str]:
    return [value for _, value in icd_items(cell)]


def icd_items(cell: str) -> list[tuple[str, str]]:
    """The ICD codes in a cell, in capitals, each after its qualifier or an empty one. A cell with none is one value.

    In "401,9; C34.90 - cancer of lung, 150 mm; R/O C78.7" they are 401.9, C34.90 and a suspected C78.7.
    """
    cell = unicodedata.normalize("NFKC", cell).upper()
    if cell.replace(".", "", 1).isalnum():
        return [("", cell)]
    cell = _DECIMAL_COMMA.sub(r"\1.\2", cell)
    joined = cell.replace(" ", "")
    if re.fullmatch(r"[A-Z]? ?\d{2,3} ?\.? ?\d{0,2}", cell):
        return [("", joined)]  # C 34.90, or 162 9
    items: list[tuple[str, str]] = []
    in_words = False
    last_end = 0
    for token in _ICD_TOKEN.finditer(cell):
        before, value = token.groups()
        after = cell[token.end() :]
        if _ICD_CODE.fullmatch(value) and (not in_words or _stands_apart(before, value, after)):
            words = cell[last_end : token.start(2)]
            if items and not _said_by(words):
                words = re.sub(r"(?s)^.*[,;|\n]|^[^,;|\n]*$", "", words)  # less the last code's description
            items.append((_qualifier(words, value, after), value))
            in_words = False
            last_end = token.end()
        elif not value.isdigit() and value not in _NO_WORDS:
            in_words = True
    if items:
        return items
    return [("", joined if re.fullmatch(r"[\w.]+", joined) else cell.strip("[]{}()'\",;|/ \t\r\n"))]


def _qualifier(words_before: str, value: str, after: str) -> str:
    if value.startswith(("Z", "V")):
        return ""  # such a code says by itself that it is a history
    if mark := _MARK_AFTER.match(after):
        return _MARKS[mark[1].strip()]
    words = words_before.lstrip(" '\"[(")
    before = (qualifier for qualifier, pattern in _WORDS.items() if pattern.match(words))
    return next(before, "") or _said_after(after)


def _said_after(after: str) -> str:
    """The qualifier of a clause that follows a code, as in "C34.90 - lung cancer (ruled out)"."""
    for clause in _CLAUSE_MARKS.split(re.split(r"[;|\n]", after)[0]):
        if qualifier := _said_by(clause):
            return qualifier
        if any(map(is_official_diagnosis, clause.split())):
            break
    return ""


def _said_by(clause: str) -> str:
    """The qualifier of a clause that says nothing else."""
    return next((qualifier for qualifier, pattern in _WORDS.items() if pattern.fullmatch(clause.strip())), "")


def _stands_apart(before: str, value: str, after: str) -> bool:
    """Whether a token among words is a code. "Vitamin B12" and "1500 grams" hold none."""
    if not is_official_diagnosis(value) or re.search(r"[<>=]", before):
        return False
    if re.search(r"[;|\n]", before) or (value[0].isalpha() and len(value) > 3):
        return True
    opens_item = bool(re.search(r"[,(\[]", before))
    ends_item = bool(re.match(r"""['"]?\s*($|[)\],;|])""", after))
    if "." in value:
        return opens_item or ends_item
    has_description = bool(re.match(r"\s+[-\u2013]\s|:", after))
    return opens_item and (ends_item or has_description)
