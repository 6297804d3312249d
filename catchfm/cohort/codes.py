"""Finds the codes that a cohort's rules speak of."""

from enum import IntFlag, auto
from pathlib import Path
from typing import Any

import pyarrow as pa
import yaml

from catchfm.base import recipes
from catchfm.cohort.database import CohortDatabase
from catchfm.cohort.tasks import read_task
from catchfm.cohort.unknown_systems import guess_codes, refuse_outcomes
from catchfm.errors import UserError
from catchfm.sources import events
from catchfm.sources.codes import HISTORY, QUALIFIERS, spell
from catchfm.sources.systems import ANY_NINTH, ANY_TENTH, NINTH, TENTH, usual_name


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
_HIERARCHIES = (NINTH, TENTH, "ICD9Proc", "ICD10PCS", "ATC")
_DIAGNOSES = {ANY_NINTH: NINTH, ANY_TENTH: TENTH}

_KINDS = f"""
    WITH names AS (
        SELECT code, code AS name, true AS own FROM {{codes}}
        UNION ALL SELECT code, unnest(parent_codes), false FROM {{codes}}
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
        WHERE if(prefix, left(replace(value, '.', ''), length(low)) BETWEEN low AND high, low IN (value, '*'))
          AND (own OR NOT exact)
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
                          WHEN kind = {Kind.TARGET} AND code IN (SELECT code FROM members WHERE kind = {Kind.HISTORY})
                              THEN {Kind.HISTORY}
                          WHEN kind = {Kind.TARGET} AND starts_with(code, $registry) THEN {Kind.REGISTERED}
                          ELSE kind END AS kind
        FROM members
        UNION ALL SELECT code, {Kind.RECORD} FROM {{codes}} WHERE modality IS NOT NULL
        UNION ALL SELECT unnest($facts), unnest($fact_kinds)
    )
    SELECT code, bit_or(kind)::SMALLINT AS kind FROM marks SEMI JOIN {{codes}} USING (code) GROUP BY code
"""


def classify_codes(db: CohortDatabase) -> None:
    """Create `kinds`: each code that matters, with its `Kind`."""
    task = db.config.outcome or {}
    patterns = _rule_patterns(task)
    db.connection.register("codes", db.events.codes)
    db.connection.register("patterns", pa.Table.from_pylist(patterns))
    _create_kinds(db, "kinds", "codes")
    if task and not db.config.labels:
        _require_known_systems(db, task, {pattern["system"] for pattern in patterns})


def _create_kinds(db: CohortDatabase, table: str, codes: str) -> None:
    db.create(
        table,
        _KINDS.format(codes=codes),
        prefixes=f"^({'|'.join([events.REGISTRY, *QUALIFIERS])})*",
        history=HISTORY,
        registry=events.REGISTRY,
        facts=list(_FACTS),
        fact_kinds=[int(kind) for kind in _FACTS.values()],
    )


def _require_known_systems(db: CohortDatabase, task: dict[str, Any], listed_systems: set[str]) -> None:
    """Refuse if codes of an unknown system would make a case, or an earlier cancer, were they read as they look."""
    guesses = guess_codes(db.events.codes, listed_systems)
    if not len(guesses):
        return
    db.connection.register("guesses", guesses)
    _create_kinds(db, "guessed_kinds", "guesses")
    deciding = Kind.TARGET | Kind.HISTORY
    if task["cancer"]:
        deciding |= Kind.MALIGNANCY
    found = db.table(f"SELECT system FROM guesses JOIN guessed_kinds USING (code) WHERE kind & {deciding} > 0")
    refuse_outcomes(found["system"].to_pylist())


def _rule_patterns(task: dict[str, Any]) -> list[dict[str, Any]]:
    sets = yaml.safe_load(Path(__file__).with_name("code_sets.yaml").read_bytes())
    # Without vocabulary tables nothing else says that a task's concept is a malignancy.
    cancers = [recipe for recipe in map(read_task, recipes.shipped("task")) if recipe["cancer"]]
    concepts = {
        "codes": [code for recipe in cancers for code in recipe["codes"] + recipe["exact"] if not _is_icd(code)]
    }
    malignant_concepts = {"codes": [code for code in sets["malignancy"]["codes"] if not _is_icd(code)]}
    return [
        *_patterns(Kind.TARGET, task),
        *_patterns(Kind.HISTORY, {"codes": task.get("history", [])}),
        *_patterns(Kind.MALIGNANCY, sets["malignancy"], concepts),
        *_patterns(Kind.NEOPLASM, sets["neoplasm"], concepts, malignant_concepts),
    ]


def _is_icd(code: str) -> bool:
    return code.startswith("ICD")


def _patterns(kind: Kind, *code_sets: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {"kind": int(kind), "excepted": key == "except", "exact": key == "exact", **_parse(code, key == "exact")}
        for code_set in code_sets
        for key in ("codes", "exact", "except")
        for code in code_set.get(key, [])
    ]


def _parse(code: str, exact: bool) -> dict[str, Any]:
    written, value = (part.strip() for part in code.split("/", 1))
    system = usual_name(written) or written
    system = _DIAGNOSES.get(system, system)
    if exact or system not in _HIERARCHIES:
        system, _, value = spell(f"{system}/{value}").upper().partition("/")
        return {"system": system, "prefix": False, "low": value, "high": value}
    low, _, high = value.upper().replace(".", "").replace(" ", "").partition("-")
    high = high or low
    wildcard = system == NINTH and "X" in low
    if wildcard or not (low + high).isalnum() or len(low) != len(high) or low > high:
        raise UserError(
            f"The task's code {code} must be the start of a code, as in ICD9CM/162, or a range, as in ICD9CM/140-208."
        )
    return {"system": system.upper(), "prefix": True, "low": low, "high": high}
