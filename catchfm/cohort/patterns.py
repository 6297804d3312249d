"""The entries of a list of codes, as a task writes them."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import yaml

from catchfm.errors import UserError
from catchfm.sources.codes import spell
from catchfm.sources.systems import ANY_NINTH, ANY_TENTH, NINTH, TENTH, usual_name

_HIERARCHIES = (NINTH, TENTH, "ICD9Proc", "ICD10PCS", "ATC")
_DIAGNOSES = {ANY_NINTH: NINTH, ANY_TENTH: TENTH}


class Pattern(NamedTuple):
    """A whole code, or with `prefix` the codes whose start lies from `low` to `high`. All is in capitals."""

    system: str
    prefix: bool
    low: str
    high: str

    def lies_in(self, other: "Pattern") -> bool:
        low, high = (value.replace(".", "")[: len(other.low)] for value in (self.low, self.high))
        return self.system == other.system and len(low) == len(other.low) and other.low <= low <= high <= other.high


def parse(code: str, exact: bool = False) -> Pattern:
    written, value = (part.strip() for part in code.split("/", 1))
    system = usual_name(written) or written
    system = _DIAGNOSES.get(system, system)
    if exact or system not in _HIERARCHIES:
        system, _, value = spell(f"{system}/{value}").upper().partition("/")
        return Pattern(system, False, value, value)
    low, _, high = value.upper().replace(".", "").replace(" ", "").partition("-")
    high = high or low
    wildcard = system == NINTH and "X" in low
    if wildcard or not (low + high).isalnum() or len(low) != len(high) or low > high:
        raise UserError(
            f"The listed code {code} must be the start of a code, as in ICD9CM/162, or a range, as in ICD9CM/140-208."
        )
    return Pattern(system.upper(), True, low, high)


def concepts(codes: list[str]) -> list[str]:
    """Those that are no ICD codes."""
    return [code for code in codes if not code.startswith("ICD")]


@cache
def code_sets() -> dict[str, dict[str, list[str]]]:
    return yaml.safe_load(Path(__file__).with_name("code_sets.yaml").read_bytes())
