"""The laws of a simulated population: who falls ill, how an episode runs, and who dies.

Time is in months since 1 January of the first year. The simulation and the true risk both read these laws.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from catchfm.errors import UserError
from catchfm.sources.simulator.codes import MAX_BACKGROUND_CODES, content
from catchfm.sources.simulator.config import SimulatorConfig

LAST_YEAR = 2013
LONGEST_PRODROME = 33
LONGEST_WORK_UP = 3
LONGEST_EPISODE = LONGEST_PRODROME + LONGEST_WORK_UP
SMOKING_SHARES = {"never": 0.55, "former": 0.25, "current": 0.2}  # of adults

_SMOKING_RATIOS = {"lung": (0.35, 1.2, 2.8)}  # to the rate of people whose smoking is not simulated
_LOSS_OF_COVER = 0.008  # a year
_MORTALITY_AT_60 = 0.006  # a year
_MORTALITY_GROWTH = 0.09  # with each year of age
_LIMITS = {
    "years": (1, LAST_YEAR - 2000),
    "visit_rate": (0.05, 20),
    "background_codes": (20, MAX_BACKGROUND_CODES),
    "incidence_scale": (0, 20),
    "signal_strength": (0, 3),
    "world": (0, 2**32),
}


@dataclass(frozen=True)
class Outcome:
    """`case` and `false_alarm` give the chance of each (months of prodrome, months in all) for such an episode."""

    name: str
    condition: int
    incidence: float
    false_alarms: float
    age_power: float
    male_ratio: float
    log_ratios: np.ndarray
    smoking_ratios: np.ndarray
    case: np.ndarray
    false_alarm: np.ndarray

    def monthly_rates(
        self,
        birth: np.ndarray,
        male: np.ndarray,
        onsets: np.ndarray,
        smoking: np.ndarray | None,
        january: np.ndarray | int,
    ) -> tuple[np.ndarray, np.ndarray]:
        """How often cases and false alarms start in a year. A risk factor acts from the second January after onset."""
        age = np.clip((january + 6 - birth) / 12, 1, 85)
        factors = np.flatnonzero(self.log_ratios)
        exposed = onsets[:, factors] < np.reshape(january, (-1, 1)) - 12
        ratio = (age / 60) ** self.age_power * self.male_ratio ** (male - 0.5)
        if smoking is not None:
            ratio = ratio * self.smoking_ratios[smoking]
        ratio = np.minimum(ratio * np.exp(exposed @ self.log_ratios[factors]), 40)
        return self.incidence / 12 * ratio, self.false_alarms / 12 * np.sqrt(ratio)


class World:
    def __init__(self, config: SimulatorConfig) -> None:
        for key, (low, high) in _LIMITS.items():
            if not low <= getattr(config, key) <= high:
                raise UserError(f"data.simulator.{key} must be from {low} to {high}, not {getattr(config, key)}.")
        self.config = config
        self.months = 12 * config.years
        self.first_year = LAST_YEAR + 1 - config.years
        self.conditions: dict[str, dict[str, Any]] = content()["conditions"] | content()["outcomes"]
        self._rng = np.random.default_rng([config.world, 0])
        self.outcomes = [self._outcome(name, entry) for name, entry in content()["outcomes"].items()]
        # Dying makes a negative label, so under null outcomes it too must depend on nothing.
        yearly = np.array([entry.get("mortality", 0.0) for entry in self.conditions.values()])
        self.excess_mortality = yearly / 12 * (not config.null_outcomes)
        self.loss_of_cover = _LOSS_OF_COVER / 12
        self._growth = 1e-9 if config.null_outcomes else _MORTALITY_GROWTH / 12

    def survival(self, age_months: np.ndarray, months: np.ndarray) -> np.ndarray:
        """Gompertz's chance of living so many more months, without any condition."""
        return np.exp(-self._mortality(age_months) * np.expm1(self._growth * months) / self._growth)

    def months_left(self, age_months: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A draw from `survival`."""
        hazard = rng.exponential(size=len(age_months))
        return np.log1p(hazard * self._growth / self._mortality(age_months)) / self._growth

    def day(self, months: np.ndarray) -> np.ndarray:
        """Days since 1970."""
        whole = np.floor(months).astype(np.int64)
        low = whole.min(initial=0)
        firsts = np.datetime64(f"{self.first_year}-01") + np.arange(low, whole.max(initial=0) + 2)
        days = firsts.astype("datetime64[D]").astype(np.int64)
        return days[whole - low] + ((months - whole) * np.diff(days)[whole - low]).astype(np.int64)

    def vary(self, value: Any, spread: float, rng: np.random.Generator) -> Any:
        """World 0 is content.yaml as written; the others multiply its figures by log-normal noise."""
        return value * rng.lognormal(0, spread * (self.config.world != 0), np.shape(value))

    def _mortality(self, age_months: np.ndarray) -> np.ndarray:
        return _MORTALITY_AT_60 / 12 * np.exp(self._growth * (age_months - 720))

    def _outcome(self, name: str, entry: dict[str, Any]) -> Outcome:
        config = self.config
        rng = self._rng
        real = not self.config.null_outcomes
        signal = config.signal_strength * real
        log_ratios = np.log([entry["risk_factors"].get(condition, 1) for condition in self.conditions])
        months = np.arange(1, LONGEST_PRODROME + 1)

        share = 1 - (1 - entry["prodrome"]["share"]) ** self.vary(signal, 0.25, rng)
        mean = np.clip(self.vary(entry["prodrome"]["months"], 0.2, rng), 12, 28) / LONGEST_PRODROME
        position = (months - 0.5) / LONGEST_PRODROME
        beta = position ** (5 * mean - 1) * (1 - position) ** (4 - 5 * mean)
        fading = np.exp(-months / self.vary(5, 0.25, rng))
        return Outcome(
            name=name,
            condition=list(self.conditions).index(name),
            incidence=entry["incidence"] * config.incidence_scale,
            false_alarms=self.vary(entry["false_alarms"], 0.3, rng),
            age_power=self.vary(entry["age_power"], 0.15, rng) * real,
            male_ratio=entry["male_ratio"] ** self.vary(real, 0.4, rng),
            log_ratios=self.vary(log_ratios, 0.5, rng) * signal,
            smoking_ratios=np.array(_SMOKING_RATIOS.get(name, (1.0, 1.0, 1.0))) ** signal,
            case=_episode_lengths(share, beta, worked_up=1),
            false_alarm=_episode_lengths(0.8, fading, worked_up=0.2),
        )


def _episode_lengths(share: float, prodrome_weights: np.ndarray, worked_up: float) -> np.ndarray:
    """An episode is a prodrome, a work-up, or one after the other."""
    prodrome = np.r_[1 - share, share * prodrome_weights / prodrome_weights.sum()]
    tested = np.r_[1, np.full(LONGEST_PRODROME, worked_up)][:, None]
    work_up = np.arange(LONGEST_EPISODE + 1) - np.arange(LONGEST_PRODROME + 1)[:, None]
    lasts = (work_up > 0) & (work_up <= LONGEST_WORK_UP)
    return prodrome[:, None] * ((work_up == 0) * (1 - tested) + lasts * tested / LONGEST_WORK_UP)
