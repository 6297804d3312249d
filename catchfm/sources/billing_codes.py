"""Tells CPT and HCPCS codes from the undotted diagnoses that look the same, by how the extract writes the rest."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from catchfm.errors import UserError
from catchfm.sources.icd import icd_table, is_neoplasm, is_official, is_official_diagnosis, is_padded
from catchfm.sources.systems import NINTH, TENTH

_STRAY_SHARE = 0.1  # of distinct codes; fewer than this are slips, and no habit of the extract
_FIRST_CPT, _LAST_CPT = "00100", "99607"


@dataclass(frozen=True)
class Habits:
    """How an extract writes the codes whose label does not say that they are diagnoses."""

    dotted: bool  # diagnoses have their dot, so a code without one is something else
    padded: bool  # diagnoses are filled up with zeros, as 40190 for 401.9
    has_cpt: bool
    has_ninth: bool

    @classmethod
    def of(cls, values: Collection[str]) -> Self:
        five_digits = [value for value in values if re.fullmatch(r"\d{5}", value)]
        not_billable = [value for value in five_digits if value not in icd_table(NINTH)]
        filled_up = [value for value in not_billable if is_padded(value)]
        cpt = [value for value in not_billable if _FIRST_CPT <= value <= _LAST_CPT and not is_padded(value)]
        with_dot = [value for value in values if "." in value]
        without_dot = [value for value in values if re.fullmatch(r"\w\d{3}", value) and is_official_diagnosis(value)]
        has_cpt = len(cpt) > _STRAY_SHARE * len(five_digits)
        return cls(
            dotted=len(without_dot) < _STRAY_SHARE * len(with_dot),
            padded=not (has_cpt or with_dot or without_dot) and not all(map(is_neoplasm, filled_up)),
            has_cpt=has_cpt,
            has_ninth=any(re.fullmatch(r"\d{3}(\d|\.\d+)?", value) for value in values),
        )

    def is_diagnosis(self, value: str) -> bool:
        """For a value that has the shape of both: five digits, or C and four."""
        is_numeric = value.isdigit()
        if not is_official(NINTH if is_numeric else TENTH, value):
            return self.padded
        if not self.has_cpt:
            return not (self.dotted and is_numeric and is_neoplasm(value))
        if self.dotted or (is_numeric and not self.has_ninth):
            return False
        if is_numeric and is_neoplasm(value):
            raise UserError(
                "The system ICD holds both CPT codes and ICD-9 codes without their dot, so some five-digit codes could "
                "be a procedure or a cancer. Give each row its system, or set data.system=ICD9CM if all are diagnoses."
            )
        return True
