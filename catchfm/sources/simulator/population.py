"""A simulated population, as chunks of events."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa

from catchfm.errors import UserError
from catchfm.sources import events
from catchfm.sources.config import DataConfig
from catchfm.sources.simulator.claims import STATUS_CODES, Claims
from catchfm.sources.simulator.codes import descriptions
from catchfm.sources.simulator.labs import add_labs_and_smoking
from catchfm.sources.simulator.lives import Lives, draw_lives
from catchfm.sources.simulator.mess import add_mess
from catchfm.sources.simulator.truth import truth_table
from catchfm.sources.simulator.visits import draw_visits
from catchfm.sources.simulator.world import LAST_YEAR, World

__all__ = ["Chunk", "descriptions", "simulate"]

_CHUNK_PATIENTS = 2000  # at the default visit rate
_BITS = 20  # of a sort key, for the day and again for the code
_NO_DAY = -(1 << _BITS - 1)


@dataclass(frozen=True)
class Chunk:
    """Whole patients: their events in order of patient and time, and the state that `true_risk` reads."""

    events: pa.Table
    truth: pa.Table


def simulate(data: DataConfig) -> Iterator[Chunk]:
    if data.patients < 1 or data.seed < 0:
        raise UserError("data.patients must be at least 1, and data.seed at least 0.")
    world = World(data.simulator)
    claims = Claims(world)
    size = int(_CHUNK_PATIENTS / max(data.simulator.visit_rate, 1))
    period = date(LAST_YEAR + 1 - data.simulator.years, 1, 1), date(LAST_YEAR, 12, 31)
    for first in range(0, data.patients, size):
        rng = np.random.default_rng([data.seed, data.simulator.world, first, 2])
        subject_ids = np.arange(first, min(first + size, data.patients)) + 1
        lives = draw_lives(world, len(subject_ids), rng)
        clean = _events(world, claims, lives, subject_ids, rng)
        messy = add_mess(clean, data.simulator.mess, [data.seed, data.simulator.world, first, 3], period)
        labs_rng = np.random.default_rng([data.seed, data.simulator.world, first, 4])
        yield Chunk(
            add_labs_and_smoking(messy, world, lives, subject_ids, labs_rng), truth_table(world, lives, subject_ids)
        )


def _events(world: World, claims: Claims, lives: Lives, subject_ids: np.ndarray, rng: np.random.Generator) -> pa.Table:
    person, time, kind = draw_visits(world, claims, lives, rng)
    visit, code = claims.fill(person, kind, rng)
    keys = np.concatenate([_key(person, world.day(time))[visit] | code, *_status_keys(world, lives)])
    keys.sort()
    keys = keys[np.r_[True, keys[1:] != keys[:-1]]]  # a code is written once a day

    day = (keys >> _BITS & (1 << _BITS) - 1) + _NO_DAY
    return pa.table(
        {
            "subject_id": subject_ids[keys >> 2 * _BITS],
            "time": pa.array(day * 86_400_000_000, pa.timestamp("us"), mask=day == _NO_DAY),
            "code": pa.DictionaryArray.from_arrays((keys & (1 << _BITS) - 1).astype(np.int32), claims.codes),
        }
    )


def _status_keys(world: World, lives: Lives) -> Iterator[np.ndarray]:
    everyone = np.full(len(lives.birth), True)
    timeless = np.full(len(lives.birth), _NO_DAY)
    last_day = world.day(lives.exit)
    for code, who, day in (
        (events.FEMALE, ~lives.male, timeless),
        (events.MALE, lives.male, timeless),
        (events.BIRTH, everyone, world.day(lives.birth)),
        (events.COVERAGE_START, everyone, world.day(lives.entry)),
        (events.COVERAGE_END, lives.exit < world.months, last_day),
        (events.DEATH, lives.died, last_day),
    ):
        yield _key(np.flatnonzero(who), day[who]) | STATUS_CODES.index(code)


def _key(person: np.ndarray, day: np.ndarray) -> np.ndarray:
    return (person.astype(np.int64) << _BITS | day - _NO_DAY) << _BITS
