"""Code systems: the names, flags, URIs and OIDs by which files call them, and what kind of thing each one codes."""

import re
from collections.abc import Mapping
from functools import cache

NINTH, TENTH = "ICD9CM", "ICD10CM"
# These do not say whether a code is a diagnosis, or of which revision. The code itself has to show it.
ANY_ICD, ANY_NINTH, ANY_TENTH = "ICD", "ICD9", "ICD10"
LOCAL = "LOCAL"

_BY_MODALITY = {
    "diagnosis": (NINTH, TENTH, "ACODE", "DIAGNOSIS"),
    "procedure": ("ICD9Proc", "ICD10PCS", "CPT4", "HCPCS", "PROCEDURE"),
    "medication": ("NHIDRUG", "ATC", "NDC", "RxNorm", "RxNorm Extension", "CVX", "MEDICATION"),
    "order": ("NHIORDER", "LOINC", "LAB"),
}
MODALITY_OF = {system: modality for modality, systems in _BY_MODALITY.items() for system in systems}

# Patterns for a name in capitals, without its punctuation. The first that matches holds.
_ICD = "(?:ICD|CIM|CIE|CID|INTERNATIONALCLASSIFICATIONOFDISEASES)"
_FILLER = r"(?:MIMIC|WHO|CODES?|CD|VERSION|V|(?:19|20)\d\d)*"
_DIAGNOSIS = "(?:DIAGNOS[IE]S|DIAG|DGNS|DX)"
_PROCEDURE = "(?:PROCEDURES?|PROC|PRCDR|PCS|PX|SG|VOL(?:UME)?3)"
_EDITION = "(?:CM|GM|AM|CA|CN|FR|ES|MC|NL|SE|TM|UK|CLINICALMODIFICATION)"


def _revision(number: str, kind: str) -> str:
    """ICD-10-CM Procedure, or Procedure ICD-10."""
    name = f"{_ICD}V?{number}{_EDITION}?{_FILLER}"
    return f"{_FILLER}(?:{name}{kind}|{kind}{name}){_FILLER}"


_NAMES = {
    "ICD9Proc": _revision("0?9", _PROCEDURE) + "|I9CP",
    "ICD10PCS": _revision("10", _PROCEDURE) + "|I10P",
    ANY_NINTH: f"{_ICD}V?0?9(?:CODES?)?",
    ANY_TENTH: f"{_ICD}V?10(?:CODES?)?",
    NINTH: _revision("0?9", f"{_DIAGNOSIS}?") + "|I9C|I9CDX|(?:DIAG|DX)0?9",
    TENTH: _revision("10", f"{_DIAGNOSIS}?") + r"|I10C|(?:DIAG|DX)10|KCD\d?",
    ANY_ICD: f"{_ICD}(?:CM)?(?:CODES?)?",
    "SNOMED": "SNOMED(?:CT)?(?:US|UK|INFO)?|SCT(?:ID)?",
    "CPT4": "CPT4?",
    "HCPCS": "HCPCS(?:LEVEL(?:II|2)|RELEASECODESETS)?",
    "LOINC": "LOINC(?:ORG)?|LN",
    "NDC": "NDC(?:10|11)?",
    "RxNorm": "RXNORM|RXCUI",
    "RxNorm Extension": "RXNORMEXTENSION",
    "ATC": "(?:WHO)?ATC",
    **{system: system for system in ("CVX", "ACODE", "NHIDRUG", "NHIORDER")},
    "Gender": "(?:MIMIC(?:IV|III)?|PATIENT|DEMOGRAPHICS?|ADMINISTRATIVE)?(?:GENDER|SEX)",
}
_HL7 = "2.16.840.1.113883.6."
_OIDS = {
    **dict.fromkeys((_HL7 + "2", _HL7 + "42"), ANY_NINTH),
    _HL7 + "103": NINTH,
    _HL7 + "104": "ICD9Proc",
    **dict.fromkeys((_HL7 + "3", _HL7 + "90"), TENTH),
    _HL7 + "4": "ICD10PCS",
    _HL7 + "96": "SNOMED",
    _HL7 + "1": "LOINC",
    _HL7 + "12": "CPT4",
    **dict.fromkeys((_HL7 + "14", _HL7 + "285"), "HCPCS"),
    _HL7 + "69": "NDC",
    _HL7 + "73": "ATC",
    _HL7 + "88": "RxNorm",
    "2.16.840.1.113883.12.292": "CVX",
}
# Claims give the revision as a flag, in which 0 stands for 10.
_FLAGS = {"9": ANY_NINTH, "I9": ANY_NINTH, "10": ANY_TENTH, "0": ANY_TENTH, "I10": ANY_TENTH}
_ICD_START = re.compile(r"""[\s\['"({]*(?:[A-Z]\d[\dA-Z]|\d\d\.?\d|\d[\dA-Z]{6})""", re.IGNORECASE)

_NAME_AND_VALUE = re.compile(r"(?:urn:oid:)?([^/:|]+)(?://?|[:|])(.*)", re.DOTALL | re.IGNORECASE)
_MEDS_ICD = re.compile(r"(DIAGNOSIS|PROCEDURE)//ICD(?://)?(9|10)(?:CM|PCS|PROC)?//(.*)", re.DOTALL | re.IGNORECASE)
_MEDS_SYSTEMS = {"D9": NINTH, "D10": TENTH, "P9": "ICD9Proc", "P10": "ICD10PCS"}
_MEDS_KINDS = ("DIAGNOSIS//", "CONDITION//", "DEMOGRAPHICS//", "DEMOGRAPHIC//")


@cache
def usual_name(written: str) -> str | None:
    """Our name for the system that a name or an OID stands for."""
    if written.strip() in _OIDS:
        return _OIDS[written.strip()]
    squeezed = re.sub(r"[\W_]", "", written).upper()
    return next((name for name, pattern in _NAMES.items() if re.fullmatch(pattern, squeezed)), None)


def split_system(code: str) -> tuple[str | None, str]:
    """A code's system under our name, and the rest of it. With no system that we know: None, and all of it."""
    if code.startswith(("http://", "https://")):
        return _split_uri(code)
    if match := _MEDS_ICD.fullmatch(code):
        return _MEDS_SYSTEMS[match[1][0].upper() + match[2]], match[3]
    if match := _NAME_AND_VALUE.fullmatch(code):
        name, value = match.groups()
        if system := usual_name(name):
            return system, value
        if _ICD_START.match(value) and (system := _FLAGS.get(name_key(name))):
            return system, value
        if code.upper().startswith(_MEDS_KINDS) and (inner := split_system(value))[0]:
            return inner
    return None, code


def name_key(name: object) -> str:
    """The same for every way of writing a system's name: 9, 09 and 9.0, or dx and DX."""
    text = str(name).strip().strip("/").upper()
    return re.sub(r"^0*(\d+?)(\.0+)?$", r"\1", text)


def split_named(code: str, names: Mapping[str, str]) -> tuple[str | None, str]:
    """Like `split_system`, for the user's own names, which are keyed by `name_key`. The longest name holds."""
    for separator in reversed(list(re.finditer(r"/+|[:|]", code))):
        if name := names.get(name_key(code[: separator.start()])):
            return name, code[separator.end() :]
    return None, code


def _split_uri(code: str) -> tuple[str | None, str]:
    """A step of the path names the system, as in http://hl7.org/fhir/sid/icd-10-cm/C34.90."""
    for step in reversed(list(re.finditer(r"(?<![^/|#])([^/|#]++)[/|#]+", code))):
        system = usual_name(step[1])
        if system == "SNOMED":
            return system, re.sub(r"^(id/|\d+/version/\d+/|\d+/)", "", code[step.end() :])  # an edition may follow
        if system and system != ANY_ICD:
            return system, code[step.end() :]
    return None, code
