"""Whether the people in front of a model are like those it was calibrated on, from counts alone."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from catchfm.data.fitted_on import FittedOn
from catchfm.data.histories import Histories
from catchfm.data.input_counts import Additive
from catchfm.data.samples import Samples
from catchfm.data.vocabulary import UNKNOWN
from catchfm.sources.checks.activity import system_feed
from catchfm.sources.events import ATTRIBUTE

_AGE_EDGES = np.arange(20, 100, 10)
_EXTREME_SCORE = 1.6  # a normal score, beyond which a tenth of the training patients lie
_COMMONEST = 100  # a vocabulary starts with its commonest codes
# A share differs much if it is at least twice or half what it was, by this much in all and beyond chance.
_RATIO, _LEAST_CHANGE, _STANDARD_ERRORS = 2.0, 0.02, 4.0
# The shares of people in another age band, of common codes that differ and of further unknown events worth a remark.
_MOVED_AGES, _CHANGED_CODES, _MORE_UNKNOWN = 0.2, 0.1, 0.1


@dataclass(frozen=True)
class Profile:
    people: int
    by_age: list[int]  # people in each ten-year band, then those of unknown age
    mean_age: float | None
    with_code: list[int]  # people who have each of the commonest codes, from ID 1 on
    events: int
    unknown: int
    with_sex: int | None = None  # format 1 has none from here on
    with_system: dict[str, int] | None = None  # people who have each attribute, and a known code of each system
    # For each code with values: the people who have it, and those whose latest is unread or missing, or is extreme.
    tested: dict[str, int] | None = None
    unread: dict[str, int] | None = None
    extreme: dict[str, int] | None = None

    @staticmethod
    def of(samples: Samples, codes: list[str]) -> "Profile":
        """`codes` is the model's vocabulary."""
        counter = ProfileCounter(codes)
        return counter.profile(ProfileCounts.total(counter.count(histories) for _, histories in samples.stream()))

    def completed(self, codes: list[str], fitted_on: Path) -> Self:
        """A profile of format 1 with what its commonest codes tell of systems, and its run's patients of sex."""
        if self.with_system is not None:
            return self
        with_system: dict[str, int] = {}
        for code, people in zip(codes[1:], self.with_code, strict=False):
            with_system[_input_name(code)] = max(people, with_system.get(_input_name(code), 0))
        with_sex = None
        if fitted_on.exists():
            sexes = FittedOn.load(fitted_on).table["sex"]
            with_sex = round(self.people * (1 - sexes.null_count / len(sexes)))
        return replace(self, with_system=with_system, with_sex=with_sex)

    def differences(self, training: "Profile", codes: list[str]) -> list[str]:
        """A sentence for each way in which these people differ much. `codes` is the model's vocabulary."""
        remarks = self._of_ages(training), self._of_codes(training, codes), self._of_unknown_codes(training)
        return [remark for remark in remarks if remark]

    def _of_ages(self, training: "Profile") -> str | None:
        now, then, error = self._shares(training, self.by_age, training.by_age)
        moved = np.abs(now - then).sum() / 2
        if moved < max(_MOVED_AGES, error.sum()):  # chance alone moves about 0.4 of that sum
            return None
        if abs(now[-1] - then[-1]) > moved / 2:
            return f"Age is unknown for {now[-1]:.0%} of these people, and was for {then[-1]:.0%} in training."
        return (
            f"Ages differ much from the training data: the mean is {self.mean_age} here and was {training.mean_age}, "
            f"and {moved:.0%} of these people would have to be in another decade of life for the two to match."
        )

    def _of_codes(self, training: "Profile", codes: list[str]) -> str | None:
        now, then, error = self._shares(training, self.with_code, training.with_code)
        change, present = np.abs(now - then), np.count_nonzero(now + then)
        differs = (np.maximum(now, then) >= _RATIO * np.minimum(now, then)) & (change >= _LEAST_CHANGE)
        differs &= change - 0.5 / self.people > _STANDARD_ERRORS * error  # with a correction for continuity
        if differs.sum() <= _CHANGED_CODES * present:
            return None
        worst = int(np.argmax(change * differs))
        return (
            f"Codes differ much from the training data: {differs.sum()} of the model's {present} commonest are at "
            f"least twice or half as common here. {now[worst]:.0%} of these people have {codes[worst + 1]}, "
            f"against {then[worst]:.0%} in training."
        )

    def _of_unknown_codes(self, training: "Profile") -> str | None:
        now, then = (profile.unknown / max(profile.events, 1) for profile in (self, training))
        if now - then < _MORE_UNKNOWN:
            return None
        return f"The model does not know the codes of {now:.0%} of these events, against {then:.0%} in training."

    def _shares(self, other: "Profile", own: list[int], others: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The shares of each side's people, and the standard error of their difference."""
        pooled = np.add(own, others) / (self.people + other.people)
        error = np.sqrt(pooled * (1 - pooled) * (1 / self.people + 1 / other.people))
        return np.divide(own, self.people), np.divide(others, other.people), error


@dataclass(frozen=True)
class ProfileCounts(Additive):
    by_age: np.ndarray
    summed_age: float
    with_code: np.ndarray
    with_system: np.ndarray
    latest: np.ndarray
    events: int
    unknown: int
    with_sex: int


class ProfileCounter:
    """Makes a profile from batches. `codes` is the model's vocabulary."""

    def __init__(self, codes: list[str]) -> None:
        self._codes = codes
        names = np.array([_input_name(code) for code in codes], object)  # as text, each would be as wide as the widest
        self._systems, self._system_of_id = np.unique(names, return_inverse=True)

    def count(self, histories: Histories) -> ProfileCounts:
        common = histories.codes <= _COMMONEST
        is_known = histories.codes != UNKNOWN
        systems = self._system_of_id[histories.codes[is_known]]
        unknown_age = len(_AGE_EDGES) + 1
        bands = np.where(np.isnan(histories.age), unknown_age, np.searchsorted(_AGE_EDGES, histories.age, "right"))
        return ProfileCounts(
            by_age=np.bincount(bands, minlength=unknown_age + 1),
            summed_age=float(np.nansum(histories.age)),
            with_code=_holders(histories.sample[common], histories.codes[common], _COMMONEST + 1),
            with_system=_holders(histories.sample[is_known], systems, len(self._systems)),
            latest=_latest_values(histories, len(self._codes)),
            events=len(is_known),
            unknown=int((~is_known).sum()),
            with_sex=int(np.count_nonzero(histories.sex)),
        )

    def profile(self, counts: ProfileCounts) -> Profile:
        with_age = int(counts.by_age[:-1].sum())
        return Profile(
            people=int(counts.by_age.sum()),
            by_age=counts.by_age.tolist(),
            mean_age=round(counts.summed_age / with_age) if with_age else None,
            with_code=counts.with_code[1:].tolist(),
            events=counts.events,
            unknown=counts.unknown,
            with_sex=counts.with_sex,
            with_system=_named(self._systems.tolist(), counts.with_system),
            tested=_named(self._codes, counts.latest[0]),
            unread=_named(self._codes, counts.latest[1]),
            extreme=_named(self._codes, counts.latest[2]),
        )


def _holders(sample: np.ndarray, item: np.ndarray, items: int) -> np.ndarray:
    """How many samples have each item at least once."""
    has = np.zeros((sample.max(initial=0) + 1, items), bool)
    has[sample, item] = True
    return has.sum(axis=0)


def _latest_values(histories: Histories, codes: int) -> np.ndarray:
    """A profile's `tested`, `unread` and `extreme`, by vocabulary ID."""
    has_value = histories.results > 0
    newest_first = np.flatnonzero(np.isin(histories.codes, histories.codes[has_value], kind="table"))[::-1]
    pairs = histories.sample[newest_first].astype(np.int64) * codes + histories.codes[newest_first]
    latest = newest_first[np.unique(pairs, return_index=True)[1]]
    kinds = latest, latest[~has_value[latest]], latest[np.abs(histories.values[latest]) > _EXTREME_SCORE]
    return np.array([np.bincount(histories.codes[each], minlength=codes) for each in kinds])


def _input_name(code: str) -> str:
    return f"attribute {code.removeprefix(ATTRIBUTE)}" if code.startswith(ATTRIBUTE) else system_feed(code)


def _named(names: list[str], counts: np.ndarray) -> dict[str, int]:
    return {names[place]: int(counts[place]) for place in np.flatnonzero(counts)}
