"""What a model relies on: how the scores of the people at highest risk fall when one thing is taken from their records.

It asks nothing of a plugin but its scores, and for no more of those than a small share of a run's.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from catchfm.data.histories import Histories
from catchfm.data.patient_codes import PatientCodes
from catchfm.data.samples import Samples
from catchfm.data.views.descriptions import described
from catchfm.data.vocabulary import UNKNOWN, Vocabulary
from catchfm.evaluation.calibration import Calibration
from catchfm.evaluation.disclosure import is_small

# In place of a code's ID: the person is given the median age, or made female.
_AGE = -2
_MALE = -3
_TOP_SHARE = 0.1
_TOP_PEOPLE = 30, 200  # the fewest and the most
_PEOPLE_EACH = 12  # on whom a candidate is tried
_CANDIDATES = 20, 150
_SHARE_OF_SCORING = 0.5  # of the tuning rows
_SHOWN = 15
_LEAST_EFFECT = 0.02  # in log-odds


@dataclass(frozen=True)
class _Without(Samples):
    """Samples that each lack every event of one code."""

    removed: np.ndarray = field(repr=False)
    median_age: float

    @property
    def key(self) -> object:
        return super().key, self.removed.tolist(), self.median_age

    def __getitem__(self, rows: np.ndarray) -> "_Without":
        return replace(super().__getitem__(rows), removed=self.removed[rows])

    def _cut(self, rows: np.ndarray, distinct: np.ndarray, record: np.ndarray, events: np.ndarray) -> Histories:
        whole = super()._cut(rows, distinct, record, events)
        removed = self.removed[rows]
        age = np.where(removed == _AGE, self.median_age, whole.age)
        sex = np.where(removed == _MALE, 1, whole.sex).astype(whole.sex.dtype)
        return replace(whole.keep(whole.codes != removed[whole.sample]), age=age, sex=sex)


class _Held(NamedTuple):
    """An entry for each thing that each sample has. A test or an attribute has the token of its latest value."""

    sample: np.ndarray
    code: np.ndarray
    token: np.ndarray


class Effect(NamedTuple):
    token: int
    people: int  # of those at highest risk, who have it
    log_odds: float  # the mean rise that it gives them


@dataclass(frozen=True)
class Predictors:
    people: int
    median_age: float
    effects: list[Effect]

    def figures(self, vocabulary: Vocabulary, calibration: Calibration, min_count: int) -> dict[str, Any]:
        """`predictors` in metrics.json, led by those that move the most people the furthest."""
        # After a case-control design, age and sex act through the calibration too.
        effects = [each for each in self.effects if each.token > 0 or not calibration.age_and_sex]
        effects = [each for each in effects if abs(calibration.slope * each.log_odds) >= _LEAST_EFFECT]
        leading = sorted(effects, key=lambda each: -each.people * abs(each.log_odds))[:_SHOWN]
        tokens = [each.token for each in leading if each.token > 0]
        named = Vocabulary(vocabulary.table.take(pa.array(tokens, pa.int64())))
        names = dict(zip(tokens, described(named).to_pylist(), strict=True))
        names[_AGE] = {"code": "age", "description": f"Their age, against the median of {self.median_age:.0f}"}
        names[_MALE] = {"code": "sex", "description": "Male, against female"}
        rows = [
            names[each.token]
            | {
                "people": None if is_small(self.people - each.people, min_count) else each.people,
                "odds_ratio": float(np.exp(calibration.slope * each.log_odds)),
            }
            for each in leading
        ]
        return {"people": self.people, "leading": rows}


def find_predictors(
    rows: pa.Table, samples: Samples, predict: Callable[[Samples], np.ndarray], min_count: int
) -> Predictors:
    """`rows` are tuning rows with their log-odds, and `samples` are theirs."""
    log_odds = rows["log_odds"].to_numpy()
    falling = np.argsort(-log_odds, kind="stable")
    ranked = falling[np.sort(np.unique(samples.patients[falling], return_index=True)[1])]  # each person's highest row
    top = ranked[: int(np.clip(_TOP_SHARE * len(ranked), *_TOP_PEOPLE))]
    ages = rows["age"].drop_null().to_numpy()
    median_age = float(np.median(ages).round()) if len(ages) else np.nan

    held = _held(samples[top])
    usual = _held(samples[_spread(np.arange(len(rows)), len(top))])
    most = int(np.clip(_SHARE_OF_SCORING * len(rows) / _PEOPLE_EACH, *_CANDIDATES))
    holders = {token: np.flatnonzero(held.token == token) for token in _candidates(held, usual, min_count)[:most]}
    if not holders:
        return Predictors(len(top), median_age, [])
    tried = [_spread(entries, max(_PEOPLE_EACH, min_count)) for entries in holders.values()]
    entries = np.concatenate(tried)
    chosen = top[held.sample[entries]]
    without = _Without(**_fields(samples[chosen]), removed=held.code[entries], median_age=median_age)
    rises = np.split(log_odds[chosen] - predict(without), np.cumsum(list(map(len, tried)))[:-1])
    effects = [
        Effect(token, len(own), float(rise.mean())) for (token, own), rise in zip(holders.items(), rises, strict=True)
    ]
    return Predictors(len(top), median_age, effects)


def _held(samples: Samples) -> _Held:
    parts = []
    for rows, histories in samples.stream():
        pairs = PatientCodes.of(histories)
        parts.append((rows[pairs.sample], pairs.code, histories.tokens[pairs.latest(histories)]))
        for trait, have in ((_AGE, ~np.isnan(histories.age)), (_MALE, histories.sex == 2)):
            parts.append((rows[have], np.full(have.sum(), trait), np.full(have.sum(), trait)))
    sample, code, token = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(sample, kind="stable")
    known = order[(code[order] != UNKNOWN) & (token[order] != UNKNOWN)]
    return _Held(sample[known], code[known], token[known])


def _candidates(top: _Held, usual: _Held, min_count: int) -> list[int]:
    """What enough of those at the top have: age and sex, and then what sets them furthest apart from other people."""
    tokens, at_top = np.unique(top.token, return_counts=True)
    others = np.sort(usual.token)
    elsewhere = np.searchsorted(others, tokens, "right") - np.searchsorted(others, tokens)
    apart = np.where(tokens < 0, np.inf, np.abs(at_top - elsewhere) / np.sqrt(at_top + elsewhere))
    order = np.argsort(-apart, kind="stable")
    return tokens[order[at_top[order] >= min_count]].tolist()


def _spread(values: np.ndarray, count: int) -> np.ndarray:
    """Up to that many of them, evenly spaced."""
    count = min(count, len(values))
    return values[((np.arange(count) + 0.5) * len(values) / count).astype(int)]


def _fields(samples: Samples) -> dict[str, Any]:
    return {each.name: getattr(samples, each.name) for each in fields(samples)}
