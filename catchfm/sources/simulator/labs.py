"""Laboratory results and smoking, added to a simulated population's events.

A result depends only on the person and on the episode under way, and is the same in a case as in a false alarm. So it
tells nothing that the true risk does not know.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from catchfm.sources.events import ATTRIBUTE, REGISTRY
from catchfm.sources.simulator.claims import STATUS_CODES, runs
from catchfm.sources.simulator.lives import Lives
from catchfm.sources.simulator.world import SMOKING_SHARES, World


@dataclass(frozen=True)
class Lab:
    description: str
    unit: str
    median: float
    spread: float  # of its logarithm between people, and twice that between one person's results
    shifts: dict[str, float]  # in spreads, at the height of an episode of each outcome


LABS = {
    "LOINC/777-3": Lab("Platelets", "10^3/uL", 250, 0.18, {"lung": 2.5, "liver": -2.5}),
    "LOINC/718-7": Lab("Haemoglobin", "g/dL", 13.8, 0.07, {"lung": -1.5, "liver": -1, "pancreatic": -1.5}),
    "LOINC/1742-6": Lab("Alanine aminotransferase", "U/L", 22, 0.4, {"liver": 2.5, "pancreatic": 1}),
    "LOINC/2345-7": Lab("Glucose", "mg/dL", 95, 0.14, {"pancreatic": 2.5, "heart_attack": 1, "stroke": 1}),
    "LOINC/2951-2": Lab("Sodium", "mmol/L", 140, 0.012, {}),
}
_URINE_PROTEIN = "LOINC/20454-5"  # positive or negative
DESCRIPTIONS = {code: lab.description for code, lab in LABS.items()} | {_URINE_PROTEIN: "Protein in urine"}

# The chances of a panel of tests at a visit, and of protein in the urine.
_TESTED, _TESTED_IN_EPISODE = 0.12, 0.5
_POSITIVE, _POSITIVE_IN_WORK_UP = 0.05, 0.3
_DRIFT_DAYS = 540  # until a prodrome's shift is whole
_WORK_UP_LEVEL = 1.5
_DAY_BITS = 20


def add_labs_and_smoking(
    events: pa.Table, world: World, lives: Lives, subject_ids: np.ndarray, rng: np.random.Generator
) -> pa.Table:
    """Those that the world's settings ask for. Tests are done on days that already have a visit."""
    parts = _labs(events, world, lives, subject_ids, rng) if world.config.labs else []
    if lives.smoking is not None:
        habits = pa.array(list(SMOKING_SHARES)).take(lives.smoking)
        code = pa.repeat(ATTRIBUTE + "smoking", len(habits))
        parts.append(pa.table({"subject_id": subject_ids, "code": code, "text_value": habits}))
    if not parts:
        return events
    events = events.set_column(2, "code", events["code"].cast(pa.string()))
    joined = pa.concat_tables([events, *parts], promote_options="default")
    return joined.take(np.lexsort((joined["time"].to_numpy().view(np.int64), joined["subject_id"].to_numpy())))


def _labs(
    events: pa.Table, world: World, lives: Lives, subject_ids: np.ndarray, rng: np.random.Generator
) -> list[pa.Table]:
    person, day = _visits(events, subject_ids)
    levels = _levels(world, lives, person, day)
    tested = rng.random(len(person)) < np.where(levels.any(axis=1), _TESTED_IN_EPISODE, _TESTED)
    person = person[tested]
    levels = levels[tested]
    when = {"subject_id": subject_ids[person], "time": day[tested].astype("M8[D]").astype("M8[us]")}

    def rows(code: str, **values: np.ndarray | pa.Array) -> pa.Table:
        return pa.table(when | {"code": pa.repeat(code, len(person))} | values)

    parts = []
    for code, lab in LABS.items():
        shifts = np.array([lab.shifts.get(outcome.name, 0) for outcome in world.outcomes])
        usual = rng.normal(size=len(subject_ids))[person]
        score = usual + rng.normal(0, 0.5, len(person)) + levels @ shifts
        result = np.round(lab.median * np.exp(lab.spread * score), 1).astype(np.float32)
        parts.append(rows(code, numeric_value=result, unit=pa.repeat(lab.unit, len(person))))
    in_work_up = (levels == _WORK_UP_LEVEL).any(axis=1)
    positive = rng.random(len(person)) < np.where(in_work_up, _POSITIVE_IN_WORK_UP, _POSITIVE)
    return [*parts, rows(_URINE_PROTEIN, text_value=pa.array(["negative", "positive"]).take(positive.astype(int)))]


def _visits(events: pa.Table, subject_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The person and the day of each, in that order."""
    codes = events["code"].combine_chunks()
    is_record = [code not in STATUS_CODES and not code.startswith(REGISTRY) for code in codes.dictionary.to_pylist()]
    records = events.filter(np.array(is_record)[codes.indices.to_numpy()])
    person = np.searchsorted(subject_ids, records["subject_id"].to_numpy())
    day = records["time"].to_numpy().astype("M8[D]").astype(np.int64)
    _, first = np.unique(_key(person, day), return_index=True)
    return person[first], day[first]


def _levels(world: World, lives: Lives, person: np.ndarray, day: np.ndarray) -> np.ndarray:
    """(visits, outcomes): 0 outside an episode, rising to 1 in a long prodrome, and higher in the work-up."""
    episodes = lives.episodes
    start = world.day(episodes["start"])
    work_up = world.day(episodes["start"] + episodes["prodrome"])
    end = world.day(episodes["start"] + episodes["months"])
    first, last = (np.searchsorted(_key(person, day), _key(episodes["person"], bound)) for bound in (start, end))
    episode, nth = runs(last - first)
    visit = first[episode] + nth
    drift = np.minimum((day[visit] + 1 - start[episode]) / _DRIFT_DAYS, 1)
    levels = np.zeros((len(person), len(world.outcomes)))
    level = np.where(day[visit] >= work_up[episode], _WORK_UP_LEVEL, drift)
    np.maximum.at(levels, (visit, episodes["outcome"][episode]), level)
    return levels


def _key(person: np.ndarray, day: np.ndarray) -> np.ndarray:
    return (person.astype(np.int64) << _DAY_BITS) + day
