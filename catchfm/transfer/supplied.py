"""The crosswalks and descriptions that a user supplies for mapping."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from catchfm.data.mapping.crosswalks import DIRECT, Link, gem_links, has_match, undotted
from catchfm.data.mapping.reviewed import read_rows
from catchfm.errors import UserError
from catchfm.sources.codes import spell
from catchfm.sources.tables.files import File

_ICD = ("ICD9CM", "ICD10CM", "ICD9Proc", "ICD10PCS")
# As in NLM's maps between ICD-9-CM and SNOMED CT.
_COLUMN_NAMES = {
    "ICD9CM": ["ICD_CODE", "ICD-9-CM"],
    "ICD10CM": ["ICD-10-CM"],
    "SNOMED": ["SNOMED_CID"],
    "ICDO3": ["ICD-O-3"],
}
_GEM_ROW = re.compile(r"\s*\w{3,7} +\w{3,7} +\d{5}\s*")
# A GEM does not name its systems, but only one pair of shapes fits all its rows.
_SHAPES = {
    "ICD9CM": r"\d{3,5}|V\d{2,4}|E\d{3,4}",
    "ICD10CM": r"[A-Z]\d[\dA-Z]{1,5}",
    "ICD9Proc": r"\d{3,4}",
    "ICD10PCS": r"[\dA-Z]{7}",
}
_PAIRS = ("ICD9CM", "ICD10CM"), ("ICD10CM", "ICD9CM"), ("ICD9Proc", "ICD10PCS"), ("ICD10PCS", "ICD9Proc")


def read_crosswalk(path: Path, systems: Collection[str]) -> Iterator[Link]:
    """One of CMS's GEM text files, or a table with two columns named after coding systems, which is read both ways."""
    with File(path).open() as stream:
        lines = [line for line in stream.read_all().decode("utf-8-sig", "replace").splitlines() if line.strip()]
    if lines and _GEM_ROW.fullmatch(lines[0]):
        yield from _gem(path, lines)
        return
    names = sorted({*systems, *_ICD, *_COLUMN_NAMES})
    for _, row in read_rows(path, names, f"exactly two of the columns {', '.join(names)}", _COLUMN_NAMES):
        if all(row.values()):
            one, other = (undotted(_code(system, value or "")) for system, value in row.items())
            yield from ((one, other, DIRECT), (other, one, DIRECT))


def read_descriptions(path: Path) -> dict[str, str]:
    rows = (row for _, row in read_rows(path, ["code", "description"], "the columns code and description"))
    return {spell(row["code"]): row["description"] for row in rows if row["code"] and row["description"]}


def _code(system: str, value: str) -> str:
    return spell(value if value.startswith(f"{system}/") else f"{system}/{value}")


def _gem(path: Path, lines: list[str]) -> Iterator[Link]:
    if odd := sum(not _GEM_ROW.fullmatch(line) for line in lines):
        raise UserError(f"{path} starts as a GEM, but {odd:,} of its lines are not code, target and five flags.")
    rows = [line.upper().split() for line in lines]
    matched = [row for row in rows if has_match(row[1])]
    sources = {row[0] for row in matched}
    targets = {row[1] for row in matched}
    fitting = [pair for pair in _PAIRS if _all_look_like(pair[0], sources) and _all_look_like(pair[1], targets)]
    if len(fitting) != 1:
        raise UserError(f"The codes in {path} do not show which GEM it is: give the whole file, as CMS publishes it.")
    return gem_links(rows, *fitting[0])


def _all_look_like(system: str, codes: set[str]) -> bool:
    return all(re.fullmatch(_SHAPES[system], code) for code in codes)
