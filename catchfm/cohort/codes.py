"""Finds the codes that a cohort's rules speak of."""

from enum import IntFlag, auto
from pathlib import Path
from typing import Any

import pyarrow as pa
import yaml

from catchfm import recipes
from catchfm.cohort.study import Study
from catchfm.cohort.tasks import read_task
from catchfm.errors import UserError
from catchfm.sources import events
from catchfm.sources.codes import HISTORY, QUALIFIERS


class Kind(IntFlag):
    """What a code means to the rules. A day's kind is the union of its codes'."""

    RECORD = auto()
    TARGET = auto()
    MALIGNANCY = auto()
    NEOPLASM = auto()
    REGISTERED = auto()  # a registry entry of the target
    HISTORY = auto()  # says that the person has had the target, and is never a case
    BIRTH = auto()
    DEATH = auto()
    FEMALE = auto()
    MALE = auto()
    COVERAGE_START = auto()
    COVERAGE_END = auto()


_FACTS = {
    events.BIRTH: Kind.BIRTH,
    events.DEATH: Kind.DEATH,
    events.FEMALE: Kind.FEMALE,
    events.MALE: Kind.MALE,
    events.COVERAGE_START: Kind.COVERAGE_START,
    events.COVERAGE_END: Kind.COVERAGE_END,
}
# WHO's spellings stand for the clinical modifications.
_SYSTEMS = {"ICD9": "ICD9CM", "ICD10": "ICD10CM"}
_HIERARCHIES = ("ICD9CM", "ICD10CM", "ICD9PROC", "ICD10PCS", "ATC")

_KINDS = f"""
    WITH names AS (
        SELECT code, code AS name, true AS own FROM codes
        UNION ALL SELECT code, unnest(parent_codes), false FROM codes
    ), unprefixed AS (
        SELECT code, own, regexp_extract(name, $prefixes) AS prefixes, name[length(prefixes) + 1:] AS plain FROM names
    ), spelt AS (
        -- What is suspected, ruled out or in the family is not true of the person.
        SELECT code, own, contains(prefixes, $history) AS past,
               upper(split_part(plain, '/', 1)) AS system, upper(plain[strpos(plain, '/') + 1:]) AS value
        FROM unprefixed WHERE replace(replace(prefixes, $registry, ''), $history, '') = ''
    ), hits AS (
        SELECT code, kind, own, past, excepted
        FROM spelt JOIN patterns USING (system)
        WHERE if(prefix, left(replace(value, '.', ''), length(low)) BETWEEN low AND high, value = low)
    ), members AS (
        -- An ICD code is judged by its own spelling, if the set has codes of that system; any other by its parents too.
        SELECT code, kind, bool_or(past) AS past
        FROM hits JOIN (SELECT code, system FROM spelt WHERE own) USING (code) GROUP BY code, kind, system
        HAVING coalesce(
            bool_and(NOT excepted) FILTER (WHERE own),
            bool_and(NOT excepted) AND (kind, system) NOT IN (SELECT (kind, system) FROM patterns WHERE prefix)
        )
    ), marks AS (
        SELECT code, CASE WHEN kind = {Kind.TARGET} AND past THEN {Kind.HISTORY}
                          WHEN kind = {Kind.TARGET} AND starts_with(code, $registry) THEN {Kind.REGISTERED}
                          ELSE kind END AS kind
        FROM members
        UNION ALL SELECT code, {Kind.RECORD} FROM codes WHERE modality IS NOT NULL
        UNION ALL SELECT unnest($facts), unnest($fact_kinds)
    )
    SELECT code, bit_or(kind)::SMALLINT AS kind FROM marks SEMI JOIN codes USING (code) GROUP BY code
"""


def classify_codes(study: Study) -> None:
    """Create `kinds`: each code that matters, with its `Kind`."""
    assert study.config.outcome
    sets = yaml.safe_load(Path(__file__).with_name("code_sets.yaml").read_bytes())
    # Without vocabulary tables nothing else says that a task's SNOMED concept is a malignancy.
    cancers = [task for task in map(read_task, recipes.shipped("task")) if task["cancer"]]
    concepts = {"codes": [code for task in cancers for code in task["codes"] if code.startswith("SNOMED/")]}
    malignant_concepts = {"codes": [code for code in sets["malignancy"]["codes"] if code.startswith("SNOMED/")]}
    patterns = [
        *_patterns(Kind.TARGET, study.config.outcome),
        *_patterns(Kind.MALIGNANCY, sets["malignancy"], concepts),
        *_patterns(Kind.NEOPLASM, sets["neoplasm"], concepts, malignant_concepts),
    ]
    study.connection.register("codes", study.events.codes)
    study.connection.register("patterns", pa.Table.from_pylist(patterns))
    study.create(
        "kinds",
        _KINDS,
        prefixes=f"^({'|'.join([events.REGISTRY, *QUALIFIERS])})*",
        history=HISTORY,
        registry=events.REGISTRY,
        facts=[*_FACTS],
        fact_kinds=[*map(int, _FACTS.values())],
    )


def _patterns(kind: Kind, *code_sets: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {"kind": int(kind), "excepted": key == "except", **pattern}
        for code_set in code_sets
        for key in ("codes", "except")
        for code in code_set.get(key, [])
        for pattern in _parse(code)
    ]


def _parse(code: str) -> list[dict[str, Any]]:
    system, value = (part.strip() for part in code.upper().split("/", 1))
    system = _SYSTEMS.get(system, system)
    if system not in _HIERARCHIES:
        return [{"system": system, "prefix": False, "low": value, "high": value}]
    low, _, high = value.replace(".", "").replace(" ", "").partition("-")
    high = high or low
    wildcard = system == "ICD9CM" and "X" in low
    if wildcard or not (low + high).isalnum() or len(low) != len(high) or low > high:
        raise UserError(
            f"The task's code {code} must be the start of a code, as in ICD9CM/162, or a range, as in ICD9CM/140-208."
        )
    spellings = [system, *(name for name, same in _SYSTEMS.items() if same == system)]
    return [{"system": name, "prefix": True, "low": low, "high": high} for name in spellings]
