"""Writes a simulated population as NHIRD's raw fixed-width files, one for each table and year."""

from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from catchfm.base import recipes, storage
from catchfm.base.progress import progress
from catchfm.errors import UserError
from catchfm.sources import events
from catchfm.sources.config import DataConfig
from catchfm.sources.simulator import codes
from catchfm.sources.simulator.claims import runs
from catchfm.sources.simulator.config import MessConfig
from catchfm.sources.simulator.population import simulate
from catchfm.sources.simulator.world import LAST_YEAR

Fields = dict[str, np.ndarray]
Table = tuple[str, np.ndarray, Fields]  # its name, each record's year in rising order, and space-padded bytes

# The years in which a table's layout changed. The recipe has the layouts, and each is longer than the one before.
_CHANGES = {
    "ID": [2010],
    "CD": [2004, 2012],
    "OO": [2007, 2012],
    "DD": [2004, 2007, 2012],
    "DO": [2007, 2012],
    "GD": [1999, 2004, 2010, 2012],
    "GO": [2007, 2012],
    "HV": [2005, 2010, 2012],
}
_OUTPATIENT_DIAGNOSES = ["ACODE_ICD9_1", "ACODE_ICD9_2", "ACODE_ICD9_3"]
_INPATIENT_SUFFIXES = ["", "_1", "_2", "_3", "_4"]
_JOIN_KEYS = ["FEE_YM", "APPL_TYPE", "HOSP_ID", "APPL_DATE", "CASE_TYPE", "SEQ_NO"]
_FIRST_DAY = np.datetime64("1900-01-01")
_STAY_DAYS = 4
_PATIENTS_PER_HOSPITAL = 100


def write_nhird(data: DataConfig, out: Path) -> None:
    """Reading `out` with data.source=nhird gives the same events as data.source=simulated."""
    if out.is_file() or (out.is_dir() and any(out.iterdir())):
        raise UserError(f"{out} is in the way: remove it, or name another folder for the NHIRD files.")
    if data.simulator.mess != MessConfig():
        raise UserError("NHIRD files are written from clean events only: leave out data.simulator.mess.")
    if data.simulator.labs or data.simulator.smoking:
        raise UserError("NHIRD files hold no results: leave out data.simulator.labs and data.simulator.smoking.")
    layouts = recipes.read("source", "nhird")["layouts"]
    calendar = _Calendar()
    with storage.atomic(out.resolve(), folder=True) as folder, progress("Writing NHIRD", data.patients) as advance:
        for chunk in simulate(data):
            for table, years, fields in _Billing(chunk.events, calendar).tables():
                if not len(years):
                    continue
                for year in range(years[0], years[-1] + 1):
                    rows = slice(*np.searchsorted(years, [year, year + 1]))
                    era = bisect_right(_CHANGES[table], year)
                    with (folder / f"{table}{year}.DAT").open("ab") as file:
                        _records(layouts[table], era, {name: text[rows] for name, text in fields.items()}).tofile(file)
            advance(len(chunk.truth))


def _records(layouts: dict[int, dict[str, list]], era: int, fields: Fields) -> np.ndarray:
    length = sorted(layouts)[min(era, len(layouts) - 1)]
    records = np.full((len(next(iter(fields.values()))), length + 2), ord(" "), np.uint8)
    records[:, length:] = list(b"\r\n")
    for name, text in fields.items():
        place = layouts[length][name]
        start = (place[era] if isinstance(place[0], list) else place)[0] - 1
        records[:, start : start + text.itemsize].view(text.dtype)[:, 0] = text
    return records


def _digits(numbers: np.ndarray, width: int) -> np.ndarray:
    return (numbers[:, None] // 10 ** np.arange(width)[::-1] % 10 + ord("0")).astype(np.uint8).view(f"S{width}")[:, 0]


def _padded(text: np.ndarray, width: int) -> np.ndarray:
    return np.strings.ljust(text.astype(f"S{width}"), width)


class _Calendar:
    """Look-up tables by day since 1900."""

    def __init__(self) -> None:
        days = np.arange(_FIRST_DAY, np.datetime64(f"{LAST_YEAR + 2}-01-01"))
        months = days.astype("datetime64[M]")
        self.month = months.astype(np.int16)
        self.year = self.month // 12 + 1970
        yyyymm = self.year.astype(np.int64) * 100 + self.month % 12 + 1
        self.text = _digits(yyyymm * 100 + (days - months).astype(np.int64) + 1, 8)
        self.billed = ((months + 1).astype("datetime64[D]") + 4 - _FIRST_DAY).astype(np.int64)
        self.last_day = np.searchsorted(self.year, LAST_YEAR + 1) - 1


class _Billing:
    """Splits one chunk's events into claims. A day with a ward fee is a stay; one with a dispensing fee, a refill."""

    def __init__(self, table: pa.Table, calendar: _Calendar) -> None:
        coded = table["code"].combine_chunks()
        self._calendar = calendar
        self._code = coded.indices.to_numpy()
        self._names = np.array(coded.dictionary.to_pylist())
        self._text = np.strings.replace(np.strings.rpartition(self._names, "/")[2], ".", "")

        subject = table["subject_id"].to_numpy()
        person = subject - subject[0]
        time = table["time"].fill_null(_FIRST_DAY.astype("datetime64[us]").item()).to_numpy()
        day = (time - _FIRST_DAY) // np.timedelta64(1, "D")
        new = np.r_[True, (np.diff(person) != 0) | (np.diff(day) != 0)]
        self._visit = np.cumsum(new) - 1
        self._person = person[new]
        self._day = day[new]

        ids = np.arange(subject[0], subject[-1] + 1)
        self._hospitals = _padded(
            np.strings.add("H", (ids[0] + (ids - ids[0]) // _PATIENTS_PER_HOSPITAL).astype(str)), 34
        )
        self._people = {
            "ID": _padded(ids, 32),
            "ID_BIRTHDAY": calendar.text[self._days_of(events.BIRTH)],
            "ID_SEX": np.where(self._days_of(events.MALE) < 0, b"F", b"M"),
        }

    def tables(self) -> Iterator[Table]:
        yield self._enrolment()
        yield self._certificates()

        fees = [self._rows(codes.named("orders", fee)[0]) for fee in (codes.WARD_FEE, codes.DISPENSING_FEE)]
        stay, refill = (self._count(rows) > 0 for rows in fees)
        refill &= ~stay
        items = self._rows("NHI")
        inpatient = stay[self._visit[items]]
        dispensed = refill[self._visit[items]] & np.isin(items, np.r_[self._rows("NHIDRUG"), fees[1]], kind="table")
        ordered = items[~inpatient & ~dispensed]

        # A stay holds five diagnoses and five procedures. The rest go on as many outpatient claims as they need.
        diagnoses = self._rows("ICD9CM/")
        procedures = self._rows("ICD9Proc/")
        diagnosis_slot, procedure_slot = (runs(self._count(rows))[1] for rows in (diagnoses, procedures))
        room = stay * len(_INPATIENT_SUFFIXES)

        visit, first, claims = self._claims(stay)
        claims |= self._stay_fields(visit)
        for name, rows, slot, width in (
            ("ICD9CM_CODE", diagnoses, diagnosis_slot, 5),
            ("ICD_OP_CODE", procedures, procedure_slot, 4),
        ):
            fits = slot < room[self._visit[rows]]
            names = [name + suffix for suffix in _INPATIENT_SUFFIXES]
            claims |= self._code_fields(names, width, rows[fits], slot[fits], first, len(visit))
        yield from self._with_lines("DD", "DO", "ORDER_CODE", visit, first, claims, items[inpatient])

        diagnosis_slot, procedure_slot = (
            slot - room[self._visit[rows]] for rows, slot in ((diagnoses, diagnosis_slot), (procedures, procedure_slot))
        )
        needed = [-((room - self._count(diagnoses)) // 3), self._count(procedures) - room, self._count(ordered) > 0]
        visit, first, claims = self._claims(np.max(needed, axis=0))
        claims["FUNC_DATE"] = self._calendar.text[self._day[visit]]
        for names, rows, slot, width in (
            (_OUTPATIENT_DIAGNOSES, diagnoses, diagnosis_slot, 5),
            (["ICD_OP_CODE"], procedures, procedure_slot, 4),
        ):
            claims |= self._code_fields(names, width, rows[slot >= 0], slot[slot >= 0], first, len(visit))
        yield from self._with_lines("CD", "OO", "DRUG_NO", visit, first, claims, ordered)

        visit, first, claims = self._claims(refill)
        claims |= dict.fromkeys(["FUNC_DATE", "DRUG_DATE"], self._calendar.text[self._day[visit]])
        yield from self._with_lines("GD", "GO", "DRUG_NO", visit, first, claims, items[dispensed])

    def _rows(self, prefix: str) -> np.ndarray:
        return np.flatnonzero(np.strings.startswith(self._names, prefix)[self._code])

    def _count(self, rows: np.ndarray) -> np.ndarray:
        return np.bincount(self._visit[rows], minlength=len(self._day))

    def _days_of(self, code: str) -> np.ndarray:
        """For each person, or -1."""
        visit = self._visit[self._rows(code)]
        days = np.full(self._person[-1] + 1, -1)
        days[self._person[visit]] = self._day[visit]
        return days

    def _identity(self, person: np.ndarray) -> Fields:
        return {name: text[person] for name, text in self._people.items()}

    def _enrolment(self) -> Table:
        start = self._days_of(events.COVERAGE_START)
        end = self._days_of(events.COVERAGE_END)
        year = self._calendar.year[np.where(end < 0, self._calendar.last_day, end)]
        order = np.argsort(year, kind="stable")
        text = self._calendar.text
        dates = {"ID_IN_DATE": text[start[order]], "ID_OUT_DATE": np.where(end < 0, b" " * 8, text[end])[order]}
        return "ID", year[order], self._identity(order) | dates

    def _certificates(self) -> Table:
        rows = self._rows(events.REGISTRY)
        rows = rows[np.argsort(self._day[self._visit[rows]], kind="stable")]
        person = self._person[self._visit[rows]]
        day = self._day[self._visit[rows]]
        fields = {"DISE_CODE": _padded(self._text, 5)[self._code[rows]], "APPL_DATE": self._calendar.text[day]}
        return "HV", self._calendar.year[day], self._identity(person) | fields

    def _claims(self, per_visit: np.ndarray) -> tuple[np.ndarray, np.ndarray, Fields]:
        """Each claim's visit, each visit's first claim, and the claims' keys. Hospitals number them anew each month."""
        visit, _ = runs(per_visit.astype(np.int64))
        visit = visit[np.argsort(self._calendar.month[self._day[visit]], kind="stable")]
        first = np.zeros(len(per_visit), np.int64)
        opens = np.flatnonzero(np.diff(visit, prepend=-1))
        first[visit[opens]] = opens

        person = self._person[visit]
        day = self._day[visit]
        batch = person // _PATIENTS_PER_HOSPITAL << 16 | self._calendar.month[day]
        _, number = runs(np.diff(np.flatnonzero(np.diff(batch, prepend=-1, append=-1))))
        keys = {
            "FEE_YM": self._calendar.text[day].astype("S6"),
            "APPL_TYPE": np.full(len(visit), b"1"),
            "HOSP_ID": self._hospitals[person],
            "APPL_DATE": self._calendar.text[self._calendar.billed[day]],
            "CASE_TYPE": np.full(len(visit), b"1"),
            "SEQ_NO": _digits(np.arange(number.max(initial=0) + 1) + 1, 6)[number],
        }
        return visit, first, keys | self._identity(person)

    def _stay_fields(self, visit: np.ndarray) -> Fields:
        """The events carry the discharge date, so the stay reaches back from it, but never to an earlier visit."""
        person = self._person[visit]
        left = self._day[visit]
        came = np.clip(self._day[visit - 1] + 1, left - _STAY_DAYS, left)
        came = np.maximum(came, self._days_of(events.COVERAGE_START)[person])
        return {
            "IN_DATE": self._calendar.text[came],
            "OUT_DATE": self._calendar.text[left],
            "E_BED_DAY": _digits(left - came, 3),
            "TRAN_CODE": np.where(left == self._days_of(events.DEATH)[person], b"4", b"3"),
        }

    def _code_fields(
        self, names: list[str], width: int, rows: np.ndarray, slot: np.ndarray, first: np.ndarray, claims: int
    ) -> Fields:
        cells = np.full(claims * len(names), b" " * width)
        cells[first[self._visit[rows]] * len(names) + slot] = _padded(self._text, width)[self._code[rows]]
        return dict(zip(names, cells.reshape(claims, len(names)).T, strict=True))

    def _with_lines(
        self, table: str, lines: str, field: str, visit: np.ndarray, first: np.ndarray, claims: Fields, rows: np.ndarray
    ) -> Iterator[Table]:
        years = self._calendar.year[self._day[visit]]
        yield table, years, claims
        rows = rows[np.argsort(self._calendar.month[self._day[self._visit[rows]]], kind="stable")]
        claim = first[self._visit[rows]]
        code = self._code[rows]
        fields = {name: claims[name][claim] for name in _JOIN_KEYS} | {field: _padded(self._text, 12)[code]}
        if lines != "GO":
            fields["ORDER_TYPE"] = np.where(np.strings.startswith(self._names, "NHIDRUG"), b"1", b"2")[code]
        yield lines, years[claim], fields
