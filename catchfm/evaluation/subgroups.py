"""The held-out rows by sex, age, visit count, earlier cancer, year and the person columns that the user names."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catchfm.errors import UserError, unknown
from catchfm.evaluation.baseline import demographics_of
from catchfm.evaluation.calibration import labels_of, weights_of
from catchfm.evaluation.comparators.values import Values
from catchfm.evaluation.disclosure import hidden_parts
from catchfm.sources.events import Events

_AGE_BANDS = (40, 50, 60, 70, 80)
_MOST_VALUES = 20
_MOSTLY = 0.8


@dataclass(frozen=True)
class Subgroup:
    by: str
    name: str
    rows: np.ndarray | None  # a mask; None when the whole subgroup is hidden
    flags_hidden: bool
    wide_hidden: bool  # its sensitivity on the wide list


def person_columns(events: Events, names: list[str]) -> pa.Table | None:
    """subject_id and the columns of `evaluation.subgroups`, in any letter case."""
    if not names:
        return None
    if (people := events.people) is None:
        raise UserError("evaluation.subgroups names person columns, and this source has none: give data.people.")
    known = {name.lower(): name for name in people.column_names if name != "subject_id"}
    for name in names:
        if name.lower() not in known:
            raise unknown("column for evaluation.subgroups", name, known.values())
    return people.select(["subject_id", *dict.fromkeys(known[name.lower()] for name in names)])


def subgroups(
    rows: pa.Table,
    patients: np.ndarray,
    flagged: np.ndarray,
    wide: np.ndarray,
    min_count: int,
    *,
    by_year: bool = True,
    people: pa.Table | None = None,
) -> Iterator[Subgroup]:
    """`flagged` and `wide` mark the rows of the list in use, and of a longer one."""
    labels = labels_of(rows)
    controls = ~labels & (weights_of(rows) > 0)
    outcomes = [labels, ~labels, controls]
    decisions = [outcome & decision for outcome in (labels, controls) for decision in (flagged, ~flagged)]
    divisions = _groups(rows, by_year)
    if people is not None:
        own = people.take(pc.index_in(rows["subject_id"], people["subject_id"])).drop_columns("subject_id")
        for column in own.column_names:
            name = f"{column} (person column)" if column in divisions else column
            divisions[name] = _by_band(own[column], patients) or _by_value(own[column], patients, min_count)
    for by, groups in divisions.items():
        named = {name: mask for name, mask in groups.items() if mask.any()}
        count = partial(_patients_in, list(named.values()), patients)
        hidden = hidden_parts(len(named), partial(count, outcomes), min_count)
        flags_hidden = hidden_parts(len(named), partial(count, decisions), min_count, hidden)
        wide_hidden = hidden_parts(len(named), partial(count, [labels & wide, labels & ~wide]), min_count, hidden)
        for part, (name, mask) in enumerate(named.items()):
            yield Subgroup(by, name, None if part in hidden else mask, part in flags_hidden, part in wide_hidden)


def _by_band(text: pa.ChunkedArray, patients: np.ndarray) -> dict[str, np.ndarray] | None:
    """Quartiles, if the column holds many different numbers. With a leading zero they are labels, as postcodes are."""
    if pc.any(pc.match_substring_regex(text, r"^0\d")).as_py():
        return None
    numbers = Values.read(text).numbers
    is_number = ~np.isnan(numbers)
    missing = text.is_null().to_numpy()
    if len(np.unique(numbers[is_number])) <= _MOST_VALUES or is_number.sum() < _MOSTLY * (~missing).sum():
        return None
    quartiles = np.nanquantile(numbers[np.unique(patients, return_index=True)[1]], [0.25, 0.5, 0.75])
    # Rounded by their spread, so that an edge is easy to read and nobody's own value.
    decimals = 1 - int(np.floor(np.log10(np.ptp(quartiles) or np.nanstd(numbers))))
    edges = np.unique(quartiles.round(decimals))
    written = [np.format_float_positional(edge, trim="-") for edge in edges]
    names = [f"Under {written[0]}", *(f"{a} to under {b}" for a, b in pairwise(written)), f"{written[-1]} or more"]
    band = np.searchsorted(edges, numbers, "right")
    rest = {"(other values)": ~is_number & ~missing, "(not recorded)": missing}
    return {name: is_number & (band == index) for index, name in enumerate(names)} | rest


def _by_value(values: pa.ChunkedArray, patients: np.ndarray, min_count: int) -> dict[str, np.ndarray]:
    """The commonest values. Rare ones are pooled, as even a hidden group's name could point to a person."""
    each = values.take(np.unique(patients, return_index=True)[1]).drop_null().combine_chunks().value_counts()
    commonest = sorted(each.to_pylist(), key=lambda value: (-value["counts"], value["values"]))[:_MOST_VALUES]
    names = sorted(value["values"] for value in commonest if value["counts"] >= max(min_count, 2))
    group = pc.index_in(values, pa.array(names, values.type)).fill_null(len(names)).to_numpy()
    missing = values.is_null().to_numpy()
    rest = {"(other values)": (group == len(names)) & ~missing, "(not recorded)": missing}
    return {name: group == index for index, name in enumerate(names)} | rest


def _patients_in(
    masks: list[np.ndarray], patients: np.ndarray, cells: list[np.ndarray], parts: Collection[int]
) -> list[int]:
    inside = np.any([masks[part] for part in parts], axis=0)
    return [int(np.count_nonzero(np.bincount(patients[inside & cell]))) for cell in cells]


def _groups(rows: pa.Table, by_year: bool) -> dict[str, dict[str, np.ndarray]]:
    visits = rows["visits"].to_numpy()
    years = pc.year(rows["prediction_time"]).to_numpy()
    prior_cancer = rows["prior_cancer"].to_numpy()
    quartiles = np.unique(np.quantile(visits, [0.25, 0.5, 0.75], method="lower") + 1).tolist()
    return {
        **by_age_and_sex(*demographics_of(rows), _AGE_BANDS),
        "Visits": _bands(visits, quartiles),
        "Earlier cancer": {"None": ~prior_cancer, "Any": prior_cancer},
        "Year": {str(year): years == year for year in np.unique(years) if by_year},
    }


def by_age_and_sex(age: np.ndarray, sex: np.ndarray, age_bands: Collection[int]) -> dict[str, dict[str, np.ndarray]]:
    return {
        "Sex": {"Female": sex == 1, "Male": sex == 2, "Unknown": sex == 0},
        "Age": _bands(age, age_bands) | {"Unknown": np.isnan(age)},
    }


def _bands(values: np.ndarray, starts: Collection[int]) -> dict[str, np.ndarray]:
    return {
        f"Under {min(starts)}": values < min(starts),
        **{f"{a} to {b - 1}" if b > a + 1 else str(a): (values >= a) & (values < b) for a, b in pairwise(starts)},
        f"{max(starts)} or more": values >= max(starts),
    }
