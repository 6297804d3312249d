"""When people see a doctor, and what for."""

from collections.abc import Iterator

import numpy as np

from catchfm.sources.simulator.claims import Claims, runs
from catchfm.sources.simulator.lives import Lives
from catchfm.sources.simulator.world import World

Visits = tuple[np.ndarray, np.ndarray, np.ndarray | int]  # person, time, kind

_COMPLAINTS_BY_AGE = ([0, 6, 15, 30, 60, 85], [11, 8.5, 5.5, 6, 7.5, 9.5])  # a year
_APPOINTMENT_MONTHS = 2
_RECURRING = 0.3  # the share of complaints that are one of a person's own three


def draw_visits(
    world: World, claims: Claims, lives: Lives, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The person, time and kind of each visit under cover."""
    appetite = rng.lognormal(-0.2, 0.65, len(lives.birth)) * np.where(lives.male, 0.88, 1.12)
    parts = [
        *_everyday(claims, lives, appetite * world.config.visit_rate, rng),
        *_conditions(world, claims, lives, appetite**0.4 * world.config.visit_rate, rng),
        *_episodes(world, claims, lives, rng),
        (np.flatnonzero(lives.died), lives.exit[lives.died], claims.kinds["death", "admission"]),
    ]
    person, time, kind = (
        np.concatenate(column) for column in zip(*(np.broadcast_arrays(*p) for p in parts), strict=True)
    )
    covered = (time >= lives.entry[person]) & (time <= lives.exit[person]) & (time < world.months)
    return person[covered], time[covered], kind[covered]


def _everyday(claims: Claims, lives: Lives, appetite: np.ndarray, rng: np.random.Generator) -> Iterator[Visits]:
    span = lives.exit - lives.entry
    peak = max(_COMPLAINTS_BY_AGE[1])
    person, _ = runs(rng.poisson(appetite * peak * span / 12))
    time = lives.entry[person] + span[person] * rng.random(len(person))
    age = (time - lives.birth[person]) / 12
    happens = rng.random(len(person)) * peak < np.interp(age, *_COMPLAINTS_BY_AGE)
    person = person[happens]
    time = time[happens]
    band = np.digitize(age[happens], [18, 60])

    own = rng.random((len(span), 3))[person, rng.integers(3, size=len(person))]
    choice = np.where(rng.random(len(person)) < _RECURRING, own, rng.random(len(person)))
    kind = np.empty(len(person), np.int64)
    for number, shares in enumerate(claims.everyday):
        kind[band == number] = np.searchsorted(np.cumsum(shares), choice[band == number] * (1 - 1e-9), side="right")

    first, nth = runs(rng.geometric(0.78, len(person)))
    yield person[first], time[first] + nth * rng.uniform(0.1, 0.25, len(first)), kind[first]


def _conditions(
    world: World, claims: Claims, lives: Lives, appetite: np.ndarray, rng: np.random.Generator
) -> Iterator[Visits]:
    """A person's conditions share one calendar of routine appointments."""
    interval = _APPOINTMENT_MONTHS / appetite
    phase = interval * rng.random(len(interval))
    for onsets, (name, entry) in zip(lives.onsets.T, world.conditions.items(), strict=True):
        ill = np.flatnonzero(onsets <= lives.exit)
        onset = onsets[ill]
        yield ill, onset, claims.kinds[name, "admission" if "admission" in entry else "review"]
        if "treatment" in entry:
            nth, _ = runs(1 + rng.poisson(3 * world.config.visit_rate, len(ill)))
            yield ill[nth], onset[nth] + rng.uniform(0.2, 6, len(nth)), claims.kinds[name, "treatment"]
        if "registry" in entry:
            listed = rng.random(len(ill)) < entry["registry"]
            yield ill[listed], onset[listed] + rng.uniform(0.1, 1, listed.sum()), claims.kinds[name, "registry"]

        first = np.ceil((np.maximum(onset, lives.entry[ill]) - phase[ill]) / interval[ill])
        last = np.floor((lives.exit[ill] - phase[ill]) / interval[ill])
        spell, nth = runs(np.maximum(last - first + 1, 0).astype(np.int64))
        kept = rng.random(len(spell)) < entry["reviewed"]
        person = ill[spell[kept]]
        time = phase[person] + (first[spell] + nth)[kept] * interval[person]
        yield person, time, claims.kinds[name, "review"]
        if "drugs" in entry:
            refilled = rng.random(len(person)) < 0.25
            yield person[refilled], (time + interval[person] / 2)[refilled], claims.kinds[name, "refill"]


def _episodes(world: World, claims: Claims, lives: Lives, rng: np.random.Generator) -> Iterator[Visits]:
    """Each phase opens with a visit. While an episode lasts, a case looks just like a false alarm of the same age."""
    for number, (outcome, (early, late)) in enumerate(zip(world.outcomes, claims.prodromes, strict=True)):
        episodes = lives.episodes[lives.episodes["outcome"] == number]
        person = episodes["person"]
        start = episodes["start"]
        prodrome = episodes["prodrome"].astype(np.int64)

        episode, month = runs(prodrome)
        counts = (month == 0) + rng.poisson(world.config.visit_rate * (0.35 + month / 80))
        slot, nth = runs(counts)
        episode, month = episode[slot], month[slot]
        time = start[episode] + month + rng.random(len(slot)) * (month + nth > 0)
        early_kind, late_kind = (rng.choice(len(shares), len(slot), p=shares) for shares in (early, late))
        yield person[episode], time, np.where(rng.random(len(slot)) < 0.15 + month / 20, late_kind, early_kind)

        work_up = episodes["months"] - prodrome
        episode, nth = runs((work_up > 0) + rng.poisson(work_up))
        time = (start + prodrome)[episode] + work_up[episode] * rng.random(len(episode)) * (nth > 0)
        yield person[episode], time, claims.kinds[outcome.name, "work_up"]
