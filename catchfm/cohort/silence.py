"""Finds those who left with no record of it, whose only sign is a silence up to the end of the data.

A diagnosis is itself a visit, so to censor everyone at their last visit would keep the cases and drop the quiet years
of the rest. Instead, each person visits at a rate of their own until they leave, as in the Pareto/NBD model
(Schmittlein, Morrison and Colombo, 1987). The mix of rates and the hazard of leaving are fitted for each sex and age,
and each person's day of leaving, if any, is drawn from what their own visits allow. Where that fit finds little
leaving, nobody has left. Visits come in bursts, so a quarter of a year counts once however many it has.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from catchfm.cohort.database import OPEN_COVER, CohortDatabase

_YEAR = 365.25
_RATES = np.geomspace(0.05, 12, 10)  # bursts of visits in a year
_BANDS = 7  # of 15 years, and one for unknown ages
_STRATA = 3 * _BANDS
_FITTED_PEOPLE = 10_000
_ROUNDS = 60
_FIRST_HAZARD = 0.03  # a year, and under the least, so that records which say nothing find no leaving
_LEAST_HAZARD = 0.04  # episodes of care that end look like a little leaving, even where there is none
_LEAST_EVIDENCE = 15  # in log-likelihood, over nobody leaving
_BORROWED_PEOPLE = 20  # how much everyone's figures count in a stratum's
_BORROWED_YEARS = 200
_BATCH_PEOPLE = 100_000

# A recorded death or end of cover shows that the person was still here.
_MAY_HAVE_LEFT = f"coalesce(death > observed_to, true) AND coalesce(last_covered = {OPEN_COVER}, true)"
_ATTENDANCE = f"""
    WITH quarters AS (
        SELECT subject_id, count(DISTINCT (day - first_record) // 91) - 1 AS active
        FROM visits JOIN persons USING (subject_id) WHERE day BETWEEN first_record AND last_record GROUP BY subject_id
    )
    SELECT subject_id, id_hash, split, active, (last_record - first_record) // 91 AS quarters,
           (last_record - first_record) / {_YEAR} AS years_seen,
           greatest(least(observed_to, death, last_covered) - last_record, 0) / {_YEAR} AS years_silent,
           {_MAY_HAVE_LEFT} AS may_have_left,
           (CASE sex WHEN 'F' THEN 0 WHEN 'M' THEN 1 ELSE 2 END) * {_BANDS}
           + if(birth IS NULL, {_BANDS - 1}, least(greatest(first_record - birth, 0) // 5479, {_BANDS - 2})) AS stratum
    FROM persons JOIN quarters USING (subject_id)
"""
_FITTED = f"""
    WITH chosen AS (
        FROM attendance WHERE split IS DISTINCT FROM 'held_out' OR $all_held_out
        ORDER BY id_hash % 4294967291, subject_id LIMIT {_FITTED_PEOPLE}
    )
    FROM chosen ORDER BY subject_id
"""


class _Model(NamedTuple):
    mix: np.ndarray  # strata x rates
    hazard: np.ndarray  # of leaving, in each stratum


@dataclass
class _Attendance:
    """Arrays are people x rates, or people x 1."""

    stratum: np.ndarray
    years_seen: np.ndarray
    years_silent: np.ndarray
    may_have_left: np.ndarray
    visits: np.ndarray  # the likelihood of the record up to its last visit, up to a factor for each person

    @classmethod
    def of(cls, people: pa.Table) -> "_Attendance":
        def column(name: str) -> np.ndarray:
            return people[name].to_numpy()[:, None]

        active = column("active")
        earlier = np.maximum(active - 1, 0)  # the last visit counts by its day, as the silence starts there
        visits = earlier * np.log1p(-np.exp(-_RATES / 4)) + (active - earlier) * np.log(_RATES)
        visits -= (column("quarters") - active) * _RATES / 4
        likelihood = np.exp(visits - visits.max(1, keepdims=True))
        stratum = people["stratum"].to_numpy()
        return cls(stratum, column("years_seen"), column("years_silent"), column("may_have_left"), likelihood)

    def fates(self, model: _Model) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The likelihood of each rate with staying, and with leaving; and the hazard of a visit or of leaving."""
        hazard = model.hazard[self.stratum, None]
        either = _RATES + hazard
        prior = model.mix[self.stratum] * self.visits
        neither = np.exp(-either * self.years_silent)
        return prior * neither, prior * self.may_have_left * hazard / either * (1 - neither), either


def infers_leaving(db: CohortDatabase) -> bool:
    return db.config.censoring == "inferred" and not db.events.info.get("shifted_dates")


def measure_attendance(db: CohortDatabase) -> None:
    """Create `attendance`, with a row for each of the `persons` who has a record."""
    db.create("attendance", _ATTENDANCE)


def mark_silent_leavers(db: CohortDatabase) -> bool:
    """Set `left_silently` in `persons`, if any have left. It is never before their last visit, so no case is lost."""
    if not db.value("SELECT bool_or(may_have_left) FROM attendance"):
        return False
    fitted = db.table(_FITTED, all_held_out=db.value("SELECT bool_and(split = 'held_out') FROM persons"))
    if not len(fitted) or not (model := _find_leaving(_Attendance.of(fitted))):
        return False
    people = db.table("FROM attendance WHERE may_have_left")
    days = [_draw_days(people.slice(start, _BATCH_PEOPLE), model) for start in range(0, len(people), _BATCH_PEOPLE)]
    db.connection.register("drawn_days", pa.table({"subject_id": people["subject_id"], "days": pa.chunked_array(days)}))
    db.run(
        """UPDATE persons SET left_silently = last_record + days FROM drawn_days
           WHERE persons.subject_id = drawn_days.subject_id AND days IS NOT NULL"""
    )
    return True


def _find_leaving(people: _Attendance) -> _Model | None:
    model, overall, log_likelihood = _fit(people, _FIRST_HAZARD)
    if overall < _LEAST_HAZARD or log_likelihood - _fit(people, 0.0)[2] < _LEAST_EVIDENCE:
        return None
    return model


def _fit(people: _Attendance, overall: float) -> tuple[_Model, float, float]:
    """By expectation-maximisation from that hazard. Returns the model, everyone's hazard and the log-likelihood."""
    model = _Model(np.full((_STRATA, len(_RATES)), 1 / len(_RATES)), np.full(_STRATA, overall))
    members = np.eye(_STRATA)[people.stratum].T
    for _ in range(_ROUNDS):
        stays, leaves, either = people.fates(model)
        total = (stays + leaves).sum(1, keepdims=True)
        log_likelihood = np.log(total).sum() - model.hazard[people.stratum] @ people.years_seen[:, 0]
        stays /= total
        leaves /= total
        silent = np.maximum(people.years_silent, 1 / _YEAR)
        years_to_leave = 1 / either - silent / np.expm1(np.minimum(either * silent, 700))
        years = members @ (people.years_seen[:, 0] + (stays * silent + leaves * years_to_leave).sum(1))
        left = members @ leaves.sum(1)
        rates = members @ (stays + leaves)
        overall = left.sum() / years.sum()
        mix = rates + _BORROWED_PEOPLE * rates.sum(0) / rates.sum()
        hazard = (left + _BORROWED_YEARS * overall) / (years + _BORROWED_YEARS)
        model = _Model(mix / mix.sum(1, keepdims=True), hazard)
        if 0 < overall < _FIRST_HAZARD / 2:
            break
    return model, overall, log_likelihood


def _draw_days(table: pa.Table, model: _Model) -> pa.Array:
    """From the last visit to leaving, or null. The draws come from the ID, so that no other patient changes them."""
    people = _Attendance.of(table)
    stays, leaves, either = people.fates(model)
    for_fate, for_day = (table["id_hash"].to_numpy() % prime / prime for prime in (1_000_003, 1_000_033))
    threshold = for_fate * (stays + leaves).sum(1)
    passed = leaves.cumsum(1) > threshold[:, None]
    hazard = either[np.arange(len(table)), passed.argmax(1)]
    years = -np.log1p(for_day * np.expm1(-hazard * people.years_silent[:, 0])) / hazard
    return pa.array((years * _YEAR).astype(np.int32), mask=~passed[:, -1])
