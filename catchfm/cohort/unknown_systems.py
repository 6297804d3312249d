"""Finds diagnoses among the codes that are bare or of an unknown system, where a rule would miss them.

One code proves little: a laboratory may well have a test 162. So a system's codes are grouped by their shape, and a
group counts only if the official tables hold nearly all of it, or if its system is said to hold diagnoses.
"""

import json
import re
from collections import Counter, defaultdict

import pyarrow as pa

from catchfm.errors import UserError
from catchfm.sources.cells import icd_values
from catchfm.sources.codebook import LOCAL_SYSTEMS
from catchfm.sources.codes import modality, spell, split_qualifier
from catchfm.sources.icd import icd_table, is_official_diagnosis
from catchfm.sources.systems import LOCAL, NINTH, name_key, split_named

_SHAPES = {
    "dotted": re.compile(r"\w{3,4}\.\w+"),
    "lettered": re.compile(r"[A-Z]\d\w{2,5}"),
    "four digits": re.compile(r"\d{4}"),
    "five digits": re.compile(r"\d{5}"),
    "heading": re.compile(r"\w\d\w"),
    "concept": re.compile(r"\d{6,18}"),
}
_LEAST_OFFICIAL_SHARE = 0.8  # serial numbers of four digits reach about half
_SAYS_DIAGNOSIS = re.compile(r"DIAG|DX|ICD|CONDITION|PROBLEM|DISEASE", re.IGNORECASE)
_SAYS_OTHER = re.compile(
    r"(?<![A-Z])(LAB(?!EL)|DRUG|MEDS?(?![A-Z])|MEDICAT|RX|PHARM|PROC|ORDER|TEST|ITEM|DRG|CCS|HCC)", re.IGNORECASE
)
_NEVER_ICD = ("SNOMED/", "OMOP/", "NHIDIAGNOSIS/")


def guess_codes(codes: pa.Table, listed_systems: set[str]) -> pa.Table:
    """The diagnoses that unknown codes look like, as a table of codes with the `system` that each was written in.

    `listed_systems`, in capitals, are those that the rules name themselves.
    """
    local = dict.fromkeys(json.loads((codes.schema.metadata or {}).get(LOCAL_SYSTEMS, "[]")), LOCAL)
    groups: defaultdict[tuple[str, str], set[tuple[str, str]]] = defaultdict(set)
    of_diagnoses = set()
    for row in codes.filter(codes["modality"].is_valid()).select(["code", "parent_codes", "modality"]).to_pylist():
        qualifier, code = split_qualifier(row["code"])
        if row["parent_codes"] or not _is_unknown(code, row["modality"]):
            continue
        system, cell = _system_and_cell(code)
        is_local = split_named(code, local)[0] if system else "" in local
        if is_local or name_key(system) in listed_systems:
            continue
        if row["modality"] == "diagnosis" or _SAYS_DIAGNOSIS.search(system):
            of_diagnoses.add(system)
        for value in icd_values(cell):
            if shape := next((name for name, pattern in _SHAPES.items() if pattern.fullmatch(value)), None):
                groups[system, shape].add((qualifier, value))

    guesses = []
    for (system, shape), members in groups.items():
        values = {value for _, value in members}
        if shape == "concept":
            guesses += [(system, f"{qualifier}SNOMED/{value}") for qualifier, value in members]
        elif system in of_diagnoses or _is_mostly_official(shape, values):
            official = [member for member in members if is_official_diagnosis(member[1])]
            guesses += [(system, spell(f"{qualifier}ICD/{value}")) for qualifier, value in official]
    schema = pa.schema(
        {"system": "string", "code": "string", "parent_codes": pa.list_(pa.string()), "modality": "string"}
    )
    return pa.Table.from_pylist([{"system": system, "code": code} for system, code in guesses], schema)


def refuse_outcomes(systems: list[str]) -> None:
    """`systems` has the system of each guess that would change a label or who is eligible."""
    if not systems:
        return
    system, count = Counter(sorted(systems)).most_common(1)[0]
    found = f"{count:,} distinct code(s) look like the outcome or an earlier cancer"
    if not system:
        raise UserError(
            f"{found}, but have no system. Name it, as in data.system=ICD (or ICD9CM, ICD10CM, SNOMED), "
            "or set data.system=local if they are the site's own codes."
        )
    raise UserError(
        f"{found}, but their system '{system[:80]}' is unknown. Give its usual name under data.systems, as in "
        f"data.systems.{system if system.isidentifier() else 'NAME'}=ICD (or ICD9CM, ICD10CM, SNOMED), "
        "or the name local if they are the site's own codes."
    )


def _is_unknown(code: str, recorded_modality: str) -> bool:
    if recorded_modality not in ("diagnosis", "other") or code.startswith(_NEVER_ICD):
        return False
    if code.upper().startswith(f"{LOCAL}/"):
        return recorded_modality == "diagnosis"
    if modality(code) and not code.startswith("DIAGNOSIS/"):
        return False
    return not _SAYS_OTHER.search(_system_and_cell(code)[0])


def _system_and_cell(code: str) -> tuple[str, str]:
    """A system may have slashes of its own, as a URI has. A bare list such as 401.9/162.9 has no system."""
    if re.match(r"\W*\w\d\w\.\w", code):
        return "", code
    system, _, cell = code.rpartition("/")
    return system.rstrip("/"), cell


def _is_mostly_official(shape: str, values: set[str]) -> bool:
    if shape == "heading":
        return False  # nearly any three digits are one
    if shape.endswith("digits"):
        official = sum(value in icd_table(NINTH) for value in values)
    else:
        official = sum(map(is_official_diagnosis, values))
    return official >= _LEAST_OFFICIAL_SHARE * len(values)
