"""What happens to people, before any of it is written down: birth, cover, conditions, episodes and death."""

from dataclasses import dataclass

import numpy as np

from catchfm.sources.simulator.world import LONGEST_EPISODE, SMOKING_SHARES, World

# Cumulative shares of people by age at the end of the data, from CATCH-FM's Table 9.
_AGE_QUANTILES = ([0, 0.114, 0.377, 0.623, 0.878, 0.97, 1], [0.5, 18, 35, 50, 70, 84, 95])
_LATE_ENTRY = 0.1
_ADULT_MONTHS = 18 * 12

EPISODE = np.dtype(
    [("person", "i4"), ("outcome", "i1"), ("start", "f8"), ("prodrome", "i1"), ("months", "i1"), ("odds", "f4")]
)


@dataclass(frozen=True)
class Lives:
    """Times are in the world's months. `onsets` has a column per condition, which is infinite for never."""

    birth: np.ndarray
    male: np.ndarray
    entry: np.ndarray
    exit: np.ndarray
    died: np.ndarray
    onsets: np.ndarray
    episodes: np.ndarray
    smoking: np.ndarray | None  # places in SMOKING_SHARES


def draw_lives(world: World, size: int, rng: np.random.Generator) -> Lives:
    birth = np.floor(world.months - 12 * np.interp(rng.random(size), *_AGE_QUANTILES))
    male = rng.random(size) < 0.5
    joined = np.where(rng.random(size) < _LATE_ENTRY, rng.uniform(0, world.months - 6, size), 0)
    entry = np.maximum(joined, birth)
    onsets = _chronic_onsets(world, birth, male, rng)
    smoking = _smoking(world, birth, rng) if world.config.smoking else None
    episodes, is_case = _episodes(world, birth, male, onsets, smoking, rng)

    # People enter without the outcomes, so a first code is always a new diagnosis.
    end = episodes["start"] + episodes["months"]
    current = end >= entry[episodes["person"]]
    cases = episodes[current & is_case]
    column = np.array([outcome.condition for outcome in world.outcomes])
    np.minimum.at(onsets, (cases["person"], column[cases["outcome"]]), end[current & is_case])

    fatal = np.flatnonzero(world.excess_mortality)
    waits = rng.exponential(1 / world.excess_mortality[fatal], (size, len(fatal)))
    killed = (np.maximum(onsets[:, fatal], entry[:, None]) + waits).min(axis=1, initial=np.inf)
    death = np.minimum(killed, entry + world.months_left(entry - birth, rng))
    left = np.minimum(entry + rng.exponential(1 / world.loss_of_cover, size), world.months)
    return Lives(birth, male, entry, np.minimum(death, left), death < left, onsets, episodes[current], smoking)


def _smoking(world: World, birth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    habit = rng.choice(len(SMOKING_SHARES), len(birth), p=list(SMOKING_SHARES.values()))
    return np.where(world.months - birth >= _ADULT_MONTHS, habit, 0).astype(np.int8)


def _chronic_onsets(world: World, birth: np.ndarray, male: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Weibull onset ages. Hidden traits make conditions cluster, and reach the outcomes only through them."""
    onsets = np.full((len(birth), len(world.conditions)), np.inf)
    traits: dict[str, np.ndarray] = {}
    for column, (name, entry) in enumerate(world.conditions.items()):
        if "onset" not in entry:
            continue
        trait = traits.setdefault(entry.get("cause", name), rng.lognormal(-0.5, 1, len(birth)))
        rate = entry["onset"] * trait * entry.get("male_ratio", 1) ** (male - 0.5)
        onset = birth + 720 * (rng.exponential(size=len(birth)) / rate) ** (1 / entry["age_power"])
        possible = male == (entry["sex"] == "male") if "sex" in entry else True
        onsets[:, column] = np.where(possible, onset, np.inf)
    return onsets


def _episodes(
    world: World,
    birth: np.ndarray,
    male: np.ndarray,
    onsets: np.ndarray,
    smoking: np.ndarray | None,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Poisson processes, begun early enough for the first year to be like the others."""
    januaries = np.arange(-LONGEST_EPISODE, world.months, 12)
    parts = []
    is_case = []
    for number, outcome in enumerate(world.outcomes):
        yearly = [outcome.monthly_rates(birth, male, onsets, smoking, january) for january in januaries.tolist()]
        cases, false_alarms = np.stack(yearly, axis=-1)
        for rate, lengths in ((cases, outcome.case), (false_alarms, outcome.false_alarm)):
            cell = np.repeat(np.arange(rate.size), rng.poisson(12 * rate).ravel())
            part = np.empty(len(cell), EPISODE)
            part["person"], year = np.unravel_index(cell, rate.shape)
            part["outcome"] = number
            part["start"] = januaries[year] + rng.uniform(0, 12, len(cell))
            drawn = rng.choice(lengths.size, len(cell), p=lengths.ravel())
            part["prodrome"], part["months"] = np.unravel_index(drawn, lengths.shape)
            part["odds"] = (cases / false_alarms).ravel()[cell]
            parts.append(part)
            is_case.append(np.full(len(cell), rate is cases))
    return np.concatenate(parts), np.concatenate(is_case)
