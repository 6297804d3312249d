"""From a model's one log-odds to the chance of a diagnosis within each horizon, with death as a competing event.

A piecewise-exponential model of the two causes. A row counts for as long as it was followed, so leaving may depend
on age, sex and the score, and the latest rows inform the early periods though they cannot reach the last.
"""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa

from catchfm.evaluation.baseline import age_and_sex_terms, demographics_of, weighted_sum
from catchfm.metrics.logistic import fit_logistic

DAYS_PER_MONTH = 365.25 / 12
_CALENDAR_SLACK_DAYS = 3  # so many calendar months can be this much shorter than average ones
_MIN_FOLLOWED_ROWS = 30
_MIN_FOLLOWED_SHARE = 0.01
# Prior standard deviations, in log hazard. The steps are from one period to the next.
_SLOPE_PRIOR = 5.0
_INTERCEPT_STEP_PRIOR = 2.0
_SLOPE_STEP_PRIOR = 0.7
_BEND_PRIOR = 1.0
_BEND_STEP_PRIOR = 0.5
_PERSON_PRIOR = {"diagnosis": 0.3, "death": 1.0}  # the score already holds most of what age says of a diagnosis
_MAX_LOG_RATE = 5.0
_BEND_AT = 0.5  # standard deviations above the mean score


@dataclass(frozen=True)
class Hazard:
    """One cause's monthly rate: its log is an intercept and a slope for each period, and terms for age and sex.

    The slope bends once. The many low scores otherwise take the slope of the few high ones, which have most cases.
    """

    intercepts: list[float]
    slopes: list[float]
    bends: list[float]
    age_and_sex: list[float]

    @classmethod
    def fit(cls, score: np.ndarray, person: np.ndarray, events: np.ndarray, months: np.ndarray, prior: float) -> Self:
        """`events` and `months` at risk are (periods, groups), for groups of rows with one `score` and `person`."""
        period, group = np.nonzero(months)
        since = np.tri(len(months))[:, 1:]  # (periods, steps): whether a step has been taken by that period
        steps = since[period]
        own = score[group, None]
        low = _below_bend(own)
        blocks = [
            _SLOPE_PRIOR * own,
            _INTERCEPT_STEP_PRIOR * steps,
            _SLOPE_STEP_PRIOR * steps * own,
            _BEND_PRIOR * low,
            _BEND_STEP_PRIOR * steps * low,
            prior * person[group],
        ]
        terms = np.column_stack(blocks)
        # The odds of an event against a month at risk are the monthly rate.
        counts = np.concatenate([events[period, group], months[period, group]])
        labels = np.arange(len(counts)) < len(period)
        used = counts > 0
        fitted = fit_logistic(np.tile(terms, (2, 1))[used], labels[used], counts[None, used], ridge=1.0)[0]
        ends = np.cumsum([block.shape[1] for block in blocks])
        slope, intercept_steps, slope_steps, bend, bend_steps, others = np.split(fitted[1:], ends[:-1])
        intercepts = fitted[0] + _INTERCEPT_STEP_PRIOR * since @ intercept_steps
        slopes = _SLOPE_PRIOR * slope + _SLOPE_STEP_PRIOR * since @ slope_steps
        bends = _BEND_PRIOR * bend + _BEND_STEP_PRIOR * since @ bend_steps
        return cls(intercepts.tolist(), slopes.tolist(), bends.tolist(), (prior * others).tolist())

    def rates(self, score: np.ndarray, person: np.ndarray) -> np.ndarray:
        """(periods, rows)"""
        by_score = np.outer(self.slopes, score) + np.outer(self.bends, _below_bend(score))
        log_rates = np.array(self.intercepts)[:, None] + by_score + weighted_sum(person, self.age_and_sex)
        return np.exp(np.minimum(log_rates, _MAX_LOG_RATE))


@dataclass(frozen=True)
class Incidence:
    """Cumulative incidence at each of `horizons_months`. `death` is None if nobody died."""

    horizons_months: list[int]
    centre: float
    spread: float
    diagnosis: Hazard
    death: Hazard | None

    @classmethod
    def fit(cls, rows: pa.Table, log_odds: np.ndarray, horizons_months: Collection[int]) -> Self | None:
        """From everyone who was eligible, the gap's cases included. None if no horizon can be followed."""
        days, diagnosed, died = _first_event(rows)
        horizons = followed_horizons(rows, horizons_months)
        if not horizons:
            return None
        centre = float(log_odds.mean())
        spread = float(log_odds.std()) if np.ptp(log_odds) else 1.0
        group, score, person = _grouped((log_odds - centre) / spread, *demographics_of(rows))
        edges = _edges(horizons)
        time = days / DAYS_PER_MONTH
        periods = list(pairwise(edges))
        at_risk = np.array([np.bincount(group, np.clip(time, start, end) - start) for start, end in periods])

        def hazard(cause: str, happened: np.ndarray) -> Hazard | None:
            events = np.array([np.bincount(group, happened & (time > start) & (time <= end)) for start, end in periods])
            return Hazard.fit(score, person, events, at_risk, _PERSON_PRIOR[cause]) if events.any() else None

        diagnosis = hazard("diagnosis", diagnosed)
        return cls(horizons, centre, spread, diagnosis, hazard("death", died)) if diagnosis else None

    @classmethod
    def load(cls, values: dict[str, Any]) -> Self:
        death = Hazard(**values["death"]) if values["death"] else None
        return cls(values["horizons_months"], values["centre"], values["spread"], Hazard(**values["diagnosis"]), death)

    def risks(self, rows: pa.Table, log_odds: np.ndarray) -> dict[int, np.ndarray]:
        """By months. Each is a float64 that a float32 holds exactly, and none is below an earlier horizon's."""
        score = (log_odds - self.centre) / self.spread
        person = age_and_sex_terms(*demographics_of(rows))
        edges = _edges(self.horizons_months)
        diagnosis = self.diagnosis.rates(score, person)
        either = diagnosis + (self.death.rates(score, person) if self.death else 0.0)
        cumulative_hazard = either * np.diff(edges)[:, None]
        still_free = np.exp(cumulative_hazard - cumulative_hazard.cumsum(axis=0))  # at each period's start
        share = np.divide(diagnosis, either, out=np.zeros_like(either), where=either > 0)
        risks = (still_free * -np.expm1(-cumulative_hazard) * share).cumsum(axis=0)
        rounded = risks.astype(np.float32).astype(np.float64)
        return {months: rounded[edges.index(months) - 1] for months in self.horizons_months}


def followed_horizons(rows: pa.Table, horizons_months: Collection[int]) -> list[int]:
    """Those to whose end enough of these rows are followed, alive and undiagnosed."""
    days, _, _ = _first_event(rows)
    enough = max(_MIN_FOLLOWED_ROWS, _MIN_FOLLOWED_SHARE * len(rows))
    reach = (days + _CALENDAR_SLACK_DAYS) / DAYS_PER_MONTH
    return [months for months in sorted(set(horizons_months)) if (reach >= months).sum() >= enough]


def _below_bend(score: np.ndarray) -> np.ndarray:
    return np.minimum(score - _BEND_AT, 0)


def _first_event(rows: pa.Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The days until a diagnosis, death or the end of follow-up, and whether it was a diagnosis, or else a death."""
    outcome, death, end = (
        rows[f"days_to_{name}"].cast(pa.float64()).fill_null(np.inf).to_numpy() for name in ("outcome", "death", "end")
    )
    days = np.minimum(np.minimum(outcome, death), end)
    diagnosed = outcome == days
    return days, diagnosed, (death == days) & ~diagnosed


def _edges(horizons_months: list[int]) -> list[int]:
    """A period ends each year, and at each horizon."""
    return sorted({*range(0, max(horizons_months), 12), *horizons_months})


def _grouped(score: np.ndarray, age: np.ndarray, sex: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's group of rows that nearly agree, and each group's score and terms. This bounds time and memory."""
    age_band = np.unique(np.round(age / 2), return_inverse=True)[1]
    score_band = np.unique(np.round(score * 8), return_inverse=True)[1]
    bands = score_band, age_band, sex
    keys = np.ravel_multi_index(bands, [int(band.max()) + 1 for band in bands])
    _, first, group, size = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    return group, np.bincount(group, score) / size, age_and_sex_terms(np.bincount(group, age) / size, sex[first])
