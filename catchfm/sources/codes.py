"""The one place that reads a code: its spelling, qualifier, system, modality and description."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, Self

from catchfm.base.limits import CODE_CHARACTERS, CODE_LIST_BYTES, require_within, too_large
from catchfm.sources import icd
from catchfm.sources.cells import icd_items, icd_values, listed_values
from catchfm.sources.events import ATTRIBUTE, BIRTH, COVERAGE_END, COVERAGE_START, DEATH, FEMALE, MALE, REGISTRY
from catchfm.sources.icd import icd_table
from catchfm.sources.systems import LOCAL, MODALITY_OF, name_key, split_named, split_system

CHECK_CODES = "check that the column of codes holds no notes"
UNKNOWN_SEX = "Gender/U"
FACTS = (BIRTH, DEATH, FEMALE, MALE, UNKNOWN_SEX, COVERAGE_START, COVERAGE_END)
# Some converters write a birth so. Beside a MEDS_BIRTH it may be that of the patient's child.
OTHER_BIRTHS = {"SNOMED/3950001", "SNOMED/184099003", "OMOP/4083587", "OMOP/4216316", "DOB", "BIRTH"}

# Any code may follow one of these, as in FAMILY/ICD10CM/C34.90. Each has the words that open its description.
HISTORY = "HISTORY/"
QUALIFIERS = {
    "SUSPECTED/": "Suspected",
    "FAMILY/": "Family history of",
    "RULED_OUT/": "Ruled out",
    HISTORY: "Personal history of",
}

_SEXES = {
    **dict.fromkeys(("F", "FEMALE", "WOMAN", "女", "8532"), FEMALE),
    **dict.fromkeys(("M", "MALE", "MAN", "男", "8507"), MALE),
}
_OTHER_FACTS = {
    **dict.fromkeys(("SNOMED/419620001", "SNOMED/419099009", "OMOP/4306655", "DEATH"), DEATH),
    **dict.fromkeys(("Death Type/OMOP generated", "Condition Type/OMOP4822053"), DEATH),  # FEMR's, and so EHRSHOT's
    **dict.fromkeys(("SNOMED/248152002", "OMOP/8532"), FEMALE),
    **dict.fromkeys(("SNOMED/248153007", "OMOP/8507"), MALE),
}
_DIAGNOSIS = re.compile(r"ICD9CM/(E?\d{3}|V\d\d)(\.\d\d?)?|ICD10CM/[A-Z][\dA-Z]{2}(\.[\dA-Z]{1,4})?")
# OMOP_MEDS writes VOCABULARY//concept_id, and //start or //end after it where the row has both dates.
_CONCEPT_ID = re.compile(r"(\d[\d.]*)//(start|end)", re.IGNORECASE)
CONCEPT_END = "//end"
_PREFIXED_LIST = re.compile(r"""[\s,;|\[\]'"]+""")


class Reading(NamedTuple):
    """One code of a cell."""

    candidates: tuple[str, ...]  # the spelt code; or two, the likelier first, between which the extract must decide
    guessed_from: str = ""  # the value as written, where its label does not say that it is a diagnosis


@dataclass(frozen=True)
class SystemNames:
    """What the user says of an extract's systems."""

    usual: Mapping[str, str] = field(default_factory=dict)  # by `name_key` of the files' name
    of_bare_codes: str | None = None

    @classmethod
    def of(cls, systems: Mapping[Any, str], system: str | None) -> Self:
        return cls({name_key(name): str(usual) for name, usual in systems.items()}, system)

    @property
    def local(self) -> list[str]:
        """The systems that are said to be the site's own. Bare codes have an empty name."""
        names = {**self.usual, "": self.of_bare_codes or ""}
        return sorted(name for name, usual in names.items() if usual.upper() == LOCAL)


_NO_NAMES = SystemNames()


@lru_cache(maxsize=1 << 16)
def spell(code: str) -> str:
    """One code as `SYSTEM/code`, with OMOP's vocabulary name and the usual dot. Anything else passes through."""
    readings = read(code)
    return readings[0].candidates[0] if len(readings) == 1 else code.strip()


def read(cell: str, names: SystemNames = _NO_NAMES) -> list[Reading]:
    """Each code in a cell. An empty cell is one empty code."""
    cell = cell.strip()
    require_within(len(cell), CODE_LIST_BYTES, "bytes", "A cell of codes has", CHECK_CODES)
    try:
        return _read_cell(cell, names)
    except RecursionError:  # prefix on prefix, which only a code far past its limit can have
        raise too_large(CODE_CHARACTERS, "characters", "A code has", CHECK_CODES) from None


def _read_cell(cell: str, names: SystemNames) -> list[Reading]:
    if cell.startswith(ATTRIBUTE):
        return [Reading((ATTRIBUTE + attribute_name(cell.removeprefix(ATTRIBUTE)),))]
    if cell.startswith(REGISTRY):
        return _prefixed(REGISTRY, read(cell.removeprefix(REGISTRY), names))
    qualifier, cell = split_qualifier(cell)
    return _prefixed(qualifier, _read_plain(cell.strip(), names))


def attribute_name(written: str) -> str:
    """`Smoking Status` is smoking_status, so that a model finds it however the next extract spells its header."""
    return re.sub(r"[\s_-]+", "_", written.strip()).casefold()


def split_qualifier(code: str) -> tuple[str, str]:
    """The qualifier that opens a code, or an empty one, and the rest."""
    head, slash, rest = code.partition("/")
    return (head + slash, rest.lstrip("/")) if head + slash in QUALIFIERS else ("", code)


def system_of(code: str) -> str | None:
    """The system of a spelt code, behind any qualifier. A bare code has none."""
    system, slash, _ = split_qualifier(code)[1].partition("/")
    return system if slash else None


def modality(code: str) -> str | None:
    """What the system of a spelt code says that it is, if it says."""
    return MODALITY_OF.get(system_of(code) or "")


def misshapen(code: str) -> bool:
    """Whether a spelt diagnosis cannot be one of its revision."""
    return code.startswith(("ICD9CM/", "ICD10CM/")) and not _DIAGNOSIS.fullmatch(code)


def describe(codes: list[str]) -> list[str | None]:
    """CMS's description of each billable ICD code, and None for any other. A table is loaded when first needed."""
    return [_official_description(code) for code in codes]


def qualified_description(qualifier: str, description: str | None) -> str | None:
    return f"{QUALIFIERS[qualifier]}: {description}" if qualifier and description else description


def _official_description(code: str) -> str | None:
    qualifier, inner = split_qualifier(code)
    system, _, value = inner.partition("/")
    if system not in icd.TABLES:
        return None
    return qualified_description(qualifier, icd_table(system).get(value.replace(".", "")))


def _prefixed(prefix: str, readings: list[Reading]) -> list[Reading]:
    if not prefix:
        return readings
    return [
        Reading(tuple(prefix + code if code else "" for code in reading.candidates), reading.guessed_from)
        for reading in readings
    ]


def _read_plain(cell: str, names: SystemNames) -> list[Reading]:
    head = cell.upper().partition("//")[0]
    if head in (BIRTH, DEATH):
        return [_certain(head)]
    usual, value = split_named(cell, names.usual) if names.usual else (None, cell)
    if usual and usual.upper() == LOCAL:
        return [Reading((cell,))]
    if usual:
        cell = f"{usual}/{value}"
    parts = [part for part in _PREFIXED_LIST.split(cell) if part]
    if len(parts) > 1 and all(split_system(part)[0] for part in parts):
        return [reading for part in parts for reading in read(part)]
    system, value = split_system(cell)
    if system:
        return _read_value(system, value.strip(), double_slash="//" in cell)
    if names.of_bare_codes and "" not in names.local and _is_bare_icd(cell):
        return read(f"{names.of_bare_codes}/{cell}")
    return [_certain(cell)]


def _is_bare_icd(cell: str) -> bool:
    return bool(re.match(r"\W*[A-Za-z]?\d\d", cell)) and all(map(icd.is_official_diagnosis, icd_values(cell)))


def _read_value(system: str, value: str, double_slash: bool) -> list[Reading]:
    if system == "Gender":
        return [_certain(_SEXES.get(value.upper(), UNKNOWN_SEX))]
    if not value:
        return [_certain("")]
    if match := _CONCEPT_ID.fullmatch(value):
        return [_certain(f"OMOP/{match[1].replace('.', '')}{CONCEPT_END if match[2].lower() == 'end' else ''}")]
    if double_slash and re.fullmatch(r"ICD(9|10)(CM)?/\d{7,}", f"{system}/{value}"):
        return [_certain(f"OMOP/{value}")]
    qualifier, inner = split_qualifier(value)
    if qualifier:
        return _prefixed(qualifier, _read_value(system, inner, double_slash))
    if not system.startswith("ICD"):
        return [_certain(f"{system}/{_normal(system, each)}") for each in listed_values(system, value)]
    if value[0].isalpha() and not re.match(r"\w\d\d", value) and split_system(value)[0]:
        return read(value)  # the cell names its own system
    return [_read_icd(system, *item) for item in icd_items(value)]


def _read_icd(label: str, qualifier: str, value: str) -> Reading:
    value = re.sub(r"^(\d{4,5})\.0$", r"\1", value).rstrip(".")  # 1629 as pandas writes it, and as numpy does
    if not value:
        return _certain("")
    candidates = tuple(qualifier + code for code in icd.candidates(label, value))
    return Reading(candidates, value if label in icd.GUESSES else "")


def _certain(code: str) -> Reading:
    return Reading((_OTHER_FACTS.get(code, code),))


def _normal(system: str, value: str) -> str:
    value = re.sub(r"^(\d+)\.0$", r"\1", value)
    if system == "NDC":
        return _eleven_digits(value)
    return value if " " in value else value.upper()


def _eleven_digits(ndc: str) -> str:
    """The form on claims, 5-4-2. A label has a digit less in one part, and a number loses its leading zeros."""
    if match := re.fullmatch(r"([\d*]{4,6})[- ]([\d*]{3,4})[- ]([\d*]{1,2})", ndc):
        labeller, product, package = (part.replace("*", "0") for part in match.groups())
        return labeller.zfill(5)[-5:] + product.zfill(4) + package.zfill(2)
    if re.fullmatch(r"0?\d{7,11}", ndc):
        return ndc.zfill(11)[-11:]
    return ndc if " " in ndc else ndc.upper()
