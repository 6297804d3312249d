"""The faults of real extracts, added to clean events."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa

from catchfm.sources.events import COVERAGE_END, COVERAGE_START, DEATH
from catchfm.sources.simulator.claims import STATUS_CODES
from catchfm.sources.simulator.config import MessConfig

_STRAY_CODE = "ICD9CM/V70.0"  # a routine examination, which bears on no outcome
_STRAY_DAYS_BEFORE = 25 * 365
_STRAY_DAYS_AFTER = 6 * 365
_DAY = np.timedelta64(1, "D")
_ROW = np.dtype([("subject_id", "i8"), ("time", "M8[us]"), ("code", "i4")])


def add_mess(
    events: pa.Table, mess: MessConfig, seed: int | Sequence[int] = 0, period: tuple[date, date] | None = None
) -> pa.Table:
    """Whole patients' subject_id, time and code with the mess added, in order of patient and time.

    `period` is the first and last complete day, by default those of the records. Each fault has random numbers of its
    own. Only `leavers` and `cover` take rows away, and only `renamed_from` changes any.
    """
    if mess == MessConfig():
        return events
    extract = _Extract.of(events)
    days = extract.records()["time"].astype("M8[D]")
    first, last = np.array(period or (days.min(), days.max()), "M8[D]")
    leavers, rule_outs, run_out, strays, repeats = np.random.default_rng(seed).spawn(5)

    if mess.leavers:
        _drop_leavers_rows(extract, mess.leavers, first, leavers)
    _add_rule_outs(extract, mess.rule_outs, mess.rule_out_code, rule_outs)
    _add_run_out(extract, mess.run_out_months, mess.run_out_share, last, run_out)
    _add_strays(extract, mess.strays, first, last, strays)
    records = extract.records()
    extract.add(records[repeats.random(len(records)) < mess.repeats])
    if not mess.cover:
        extract.rows = extract.rows[~extract.has_code(COVERAGE_START, COVERAGE_END)]
    if mess.renamed_from:
        _rename(extract, mess.renamed_system, mess.renamed_to, np.datetime64(mess.renamed_from))
    return extract.table().cast(events.select(_ROW.names).schema)


@dataclass
class _Extract:
    rows: np.ndarray  # of _ROW
    numbers: dict[str, int]  # of the codes

    @classmethod
    def of(cls, events: pa.Table) -> "_Extract":
        codes = events["code"].combine_chunks().dictionary_encode()
        rows = np.empty(len(events), _ROW)
        rows["subject_id"] = events["subject_id"].to_numpy()
        rows["time"] = events["time"].to_numpy()
        rows["code"] = codes.indices.to_numpy()
        return cls(rows, {code: number for number, code in enumerate(codes.dictionary.to_pylist())})

    def number(self, code: str) -> int:
        return self.numbers.setdefault(code, len(self.numbers))

    def has_code(self, *codes: str) -> np.ndarray:
        return np.isin(self.rows["code"], [self.numbers.get(code, -1) for code in codes])

    def records(self) -> np.ndarray:
        """A copy of the rows that are no birth, death, sex or cover."""
        return self.rows[~self.has_code(*STATUS_CODES)]

    def add(self, rows: np.ndarray) -> None:
        self.rows = np.concatenate([self.rows, rows])

    def table(self) -> pa.Table:
        # As an integer, a missing time is the lowest.
        rows = self.rows[np.lexsort((self.rows["code"], self.rows["time"].view("i8"), self.rows["subject_id"]))]
        codes = pa.DictionaryArray.from_arrays(rows["code"], list(self.numbers))
        return pa.table({"subject_id": rows["subject_id"], "time": rows["time"].copy(), "code": codes})


def _drop_leavers_rows(extract: _Extract, yearly_share: float, first: np.datetime64, rng: np.random.Generator) -> None:
    """A leaver's later death or end of cover is not recorded either."""
    people, person = np.unique(extract.rows["subject_id"], return_inverse=True)
    years_stayed = rng.geometric(yearly_share, len(people)) - rng.random(len(people))
    gone = (extract.rows["time"] - first) / _DAY > 365.25 * years_stayed[person]
    extract.rows = extract.rows[~gone]


def _add_rule_outs(extract: _Extract, share: float, code: str, rng: np.random.Generator) -> None:
    if share:
        shuffled = rng.permutation(extract.records())
        _, one_each = np.unique(shuffled["subject_id"], return_index=True)
        rule_outs = shuffled[one_each[rng.random(len(one_each)) < share]]
        rule_outs["code"] = extract.number(code)
        extract.add(rule_outs)


def _add_run_out(extract: _Extract, months: int, share: float, last: np.datetime64, rng: np.random.Generator) -> None:
    """Some of the last months' visits happen again after the last day, among people who are alive and covered."""
    month = (last + _DAY).astype("M8[M]")
    length = (month + np.timedelta64(months, "M")).astype("M8[D]") - month
    ended = extract.rows["subject_id"][extract.has_code(DEATH, COVERAGE_END)]
    records = extract.records()
    records["time"] += length
    later = records[(records["time"] >= last + _DAY) & ~np.isin(records["subject_id"], ended)]
    visits, visit = np.unique(later[["subject_id", "time"]], return_inverse=True)
    extract.add(later[rng.random(len(visits))[visit] < share])


def _add_strays(
    extract: _Extract, share: float, first: np.datetime64, last: np.datetime64, rng: np.random.Generator
) -> None:
    records = extract.records()
    strays = records[rng.random(len(records)) < share]
    days = rng.integers(-_STRAY_DAYS_BEFORE, _STRAY_DAYS_AFTER, len(strays))
    strays["time"] = np.where(days < 0, first + (days - 365) * _DAY, last + (days + 366) * _DAY)
    strays["code"] = extract.number(_STRAY_CODE)
    extract.add(strays)


def _rename(extract: _Extract, old: str, new: str, since: np.datetime64) -> None:
    codes = [new + code.removeprefix(old) if code.startswith(f"{old}/") else code for code in extract.numbers]
    renumbered = np.array([extract.number(code) for code in codes])
    later = extract.rows["time"] >= since
    extract.rows["code"][later] = renumbered[extract.rows["code"][later]]
