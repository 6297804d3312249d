"""Events as arrays of numbers, in batches of whole patients."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from catchfm.base.limits import EVENTS_PER_PATIENT, require_within
from catchfm.sources.events import VALUE_COLUMNS, WORD_COLUMNS

NO_TIME = np.iinfo(np.int64).min  # sorts first, as MEDS has static facts do
DAY = 86_400_000_000
BATCH_ROWS = 1 << 20

Values = dict[str, np.ndarray]  # some of VALUE_COLUMNS. Text is a number in `Words`, of which 0 is none


@dataclass(frozen=True)
class Rows:
    subject: np.ndarray
    time: np.ndarray  # microseconds since 1970, or NO_TIME
    code: np.ndarray  # numbers in a Codebook
    votes: np.ndarray  # how many source rows gave this birth, death or sex
    table: np.ndarray  # the number that `Feeds` gave the source table, or 0
    values: Values = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        subject: pa.Array,
        time: pa.Array,
        code: np.ndarray,
        votes: pa.Array | None = None,
        table: int = 0,
        values: Values | None = None,
    ) -> "Rows":
        micros = time.cast(pa.timestamp("us"), safe=False).view(pa.int64())
        micros = micros.fill_null(NO_TIME) if micros.null_count else micros
        counts = np.ones(len(code), np.int32) if votes is None else votes.to_numpy()
        tables = np.full(len(code), table, np.uint8)
        return cls(subject.to_numpy(), micros.to_numpy(), code, counts, tables, values or {})

    @classmethod
    def of_columns(cls, columns: dict[str, np.ndarray]) -> "Rows":
        fixed = {name: column for name, column in columns.items() if name not in VALUE_COLUMNS}
        return cls(**fixed, values={name: columns[name] for name in VALUE_COLUMNS if name in columns})

    @classmethod
    def joined(cls, parts: list["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        names = {name for part in parts for name in part.columns}
        return cls.of_columns({name: np.concatenate([part.column(name) for part in parts]) for name in names})

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return {name: column for name, column in vars(self).items() if name != "values"} | self.values

    def column(self, name: str) -> np.ndarray:
        """A column of values that these rows lack is blank."""
        return self.columns[name] if name in self.columns else blank(name, len(self))

    def __len__(self) -> int:
        return len(self.code)

    def __getitem__(self, which: np.ndarray | slice) -> "Rows":
        return Rows.of_columns({name: column[which] for name, column in self.columns.items()})


def blank(name: str, size: int) -> np.ndarray:
    """One of VALUE_COLUMNS with nothing in it."""
    return np.zeros(size, np.int32) if name in WORD_COLUMNS else np.full(size, np.nan, np.float32)


def is_filled(values: np.ndarray) -> np.ndarray:
    return ~np.isnan(values) if values.dtype == np.float32 else values > 0


def comparable(values: Values) -> list[np.ndarray]:
    """The columns as integers, so that a missing number equals another."""
    return [column.view(np.int32) for column in values.values()]


def run_starts(*columns: np.ndarray) -> np.ndarray:
    """The positions at which any of the columns takes a new value."""
    new = np.zeros(len(columns[0]), bool)
    new[:1] = True
    for column in columns:
        new[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(new)


def whole_patients(stream: Iterable[Rows], size: int) -> Iterator[Rows]:
    """Cut a stream in which each patient's rows are together into batches of about that size, of whole patients."""
    held: list[Rows] = []
    count = 0
    for rows in filter(len, stream):
        if count + len(rows) >= size and (last := run_starts(rows.subject)[-1]):
            yield Rows.joined([*held, rows[:last]])
            rows = rows[last:]
            held = []
            count = 0
        held.append(rows)
        count += len(rows)
        if count > EVENTS_PER_PATIENT:
            require_few_events(np.concatenate([each.subject for each in held]))
    if held:
        yield Rows.joined(held)


def require_few_events(subjects: np.ndarray) -> None:
    """Refuse a patient whose events are so many that their batch would not fit in memory."""
    if len(subjects) > EVENTS_PER_PATIENT:
        most = int(np.unique(subjects, return_counts=True)[1].max())
        advice = "check the column of IDs, and remove the rows of an ID that stands for many people"
        require_within(most, EVENTS_PER_PATIENT, "events", "One patient has", advice)
