"""Finds the codes that a cohort's rules speak of."""

from collections.abc import Iterator
from enum import IntFlag, auto
from typing import Any

import pyarrow as pa

from catchfm.cohort.database import CohortDatabase
from catchfm.cohort.patterns import code_sets, concepts, parse
from catchfm.cohort.tasks import ANY_CANCER, read_task
from catchfm.cohort.unknown_systems import guess_codes, refuse_outcomes
from catchfm.errors import UserError
from catchfm.sources import events
from catchfm.sources.codes import HISTORY, QUALIFIERS

_NO_TASK = -1


class Kind(IntFlag):
    """What a code means to the rules. A day's kind is the union of its codes'."""

    RECORD = auto()
    TARGET = auto()
    MALIGNANCY = auto()
    NEOPLASM = auto()
    REGISTERED = auto()  # a registry entry of the target
    HISTORY = auto()  # says that the person has had the target, and is never a case
    REQUIRED = auto()
    EXCLUDED = auto()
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
        SELECT code, task, kind, own, past, excepted
        FROM spelt JOIN patterns USING (system)
        WHERE if(prefix, left(replace(value, '.', ''), length(low)) BETWEEN low AND high, low IN (value, '*'))
          AND (own OR NOT exact)
    ), members AS (
        -- An ICD code is judged by its own spelling, if the set has codes of that system; any other by its parents too.
        SELECT code, task, kind, bool_or(past) AS past
        FROM hits JOIN (SELECT code, system FROM spelt WHERE own) USING (code) GROUP BY code, task, kind, system
        HAVING coalesce(
            bool_and(NOT excepted) FILTER (WHERE own),
            bool_and(NOT excepted)
            AND (task, kind, system) NOT IN (SELECT (task, kind, system) FROM patterns WHERE prefix)
        )
    ), marks AS (
        SELECT code, task,
               CASE WHEN kind <> {Kind.TARGET} THEN kind
                    WHEN past OR (code, task) IN (SELECT (code, task) FROM members WHERE kind = {Kind.HISTORY})
                        THEN {Kind.HISTORY}
                    WHEN starts_with(code, $registry) THEN {Kind.REGISTERED}
                    ELSE kind END AS mark
        FROM members
        UNION ALL SELECT code, NULL, {Kind.RECORD} FROM {{codes}} WHERE modality IS NOT NULL
        UNION ALL SELECT unnest($facts), NULL, unnest($fact_kinds)
    )
    SELECT code, bit_or(mark)::SMALLINT AS kind, {{of_tasks}} FROM marks SEMI JOIN {{codes}} USING (code) GROUP BY code
"""


def classify_codes(db: CohortDatabase, outcomes: list[dict[str, Any]]) -> None:
    """Create `kinds`: each code that matters, with its `Kind`, and as kind_N what it is to the Nth outcome."""
    patterns = list(_shared_patterns(db))
    for number, outcome in enumerate(outcomes):
        patterns += _patterns(Kind.TARGET, outcome, number)
        patterns += _patterns(Kind.HISTORY, _history_of(outcome), number)
    db.connection.register("codes", db.events.codes)
    db.connection.register("patterns", pa.Table.from_pylist(patterns))
    _create_kinds(db, "kinds", "codes", len(outcomes))
    if not db.config.labels:
        _require_known_systems(db, outcomes, {pattern["system"] for pattern in patterns})


def matching_codes(db: CohortDatabase, listed: list[str]) -> list[str]:
    """The dataset's codes that a list stands for, as that of `cohort.require` does."""

    def matches(patterns: list[dict[str, Any]]) -> list[str]:
        db.connection.register("patterns", pa.Table.from_pylist(patterns))
        _create_kinds(db, "kinds", "codes", 1)
        return db.table(f"SELECT code FROM kinds WHERE kind & {Kind.REQUIRED} > 0")["code"].to_pylist()

    db.connection.register("codes", db.events.codes)
    patterns = list(_patterns(Kind.REQUIRED, {"codes": listed}))
    found = matches(patterns)
    if not found and not matches([pattern | {"prefix": False, "low": "*"} for pattern in patterns]):
        systems = ", ".join(sorted({pattern["system"] for pattern in patterns}))
        raise UserError(f"The records have no code of {systems}: list the codes in a system that they use.")
    return found


def _create_kinds(db: CohortDatabase, table: str, codes: str, tasks: int) -> None:
    of_tasks = [f"bit_or(if(task = {number}, mark, 0))::TINYINT AS kind_{number}" for number in range(tasks)]
    db.create(
        table,
        _KINDS.format(codes=codes, of_tasks=", ".join(of_tasks)),
        prefixes=f"^({'|'.join([events.REGISTRY, *QUALIFIERS])})*",
        history=HISTORY,
        registry=events.REGISTRY,
        facts=list(_FACTS),
        fact_kinds=[int(kind) for kind in _FACTS.values()],
    )


def _require_known_systems(db: CohortDatabase, outcomes: list[dict[str, Any]], listed_systems: set[str]) -> None:
    """Refuse if codes of an unknown system would make a case, or an earlier cancer, were they read as they look."""
    guesses = guess_codes(db.events.codes, listed_systems)
    if not len(guesses):
        return
    db.connection.register("guesses", guesses)
    _create_kinds(db, "guessed_kinds", "guesses", len(outcomes))
    deciding = Kind.TARGET | Kind.HISTORY | Kind.REQUIRED | Kind.EXCLUDED
    if any(outcome["cancer"] for outcome in outcomes):
        deciding |= Kind.MALIGNANCY
    found = db.table(f"SELECT system FROM guesses JOIN guessed_kinds USING (code) WHERE kind & {deciding} > 0")
    refuse_outcomes(found["system"].to_pylist())


def _history_of(outcome: dict[str, Any]) -> dict[str, list[str]]:
    """`except` also takes codes out of a wider entry of `history`, as V10.83 out of V10."""
    history = outcome.get("history", [])
    wider = [pattern for pattern in map(parse, history) if pattern.prefix]
    narrower = [code for code in outcome["except"] if parse(code) not in wider]
    return {"codes": history, "except": [code for code in narrower if any(map(parse(code).lies_in, wider))]}


def _shared_patterns(db: CohortDatabase) -> Iterator[dict[str, Any]]:
    any_cancer = read_task(ANY_CANCER)
    malignant = any_cancer["codes"] + any_cancer["history"]
    yield from _patterns(Kind.MALIGNANCY, {"codes": malignant, "except": any_cancer["except"]})
    yield from _patterns(Kind.NEOPLASM, {"codes": code_sets()["neoplasm"]["codes"] + concepts(malignant)})
    yield from _patterns(Kind.REQUIRED, {"codes": db.config.require})
    yield from _patterns(Kind.EXCLUDED, {"codes": db.config.exclude})


def _patterns(kind: Kind, code_set: dict[str, Any], task: int = _NO_TASK) -> Iterator[dict[str, Any]]:
    for key in ("codes", "exact", "except"):
        for code in code_set.get(key, []):
            roles = {"task": task, "kind": int(kind), "excepted": key == "except", "exact": key == "exact"}
            yield roles | parse(code, key == "exact")._asdict()
