"""The held-out rows by sex, age, visit count, earlier cancer and year."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catchfm.evaluation.baseline import demographics_of
from catchfm.evaluation.calibration import labels_of, weights_of
from catchfm.evaluation.disclosure import hidden_parts
from catchfm.evaluation.intervals import Estimates

_AGE_BANDS = (40, 50, 60, 70, 80)
_ALWAYS = ("auroc", "observed_to_expected")
_FROM_FLAGS = ("sensitivity", "specificity", "ppv")


@dataclass(frozen=True)
class Subgroup:
    by: str
    name: str
    rows: np.ndarray | None  # a mask; None when the whole subgroup is hidden
    flags_hidden: bool

    def describe(self, labels: np.ndarray, estimates: Estimates | None) -> dict[str, Any]:
        named = {"by": self.by, "name": self.name, "hidden": self.rows is None, "flags_hidden": self.flags_hidden}
        if self.rows is None or estimates is None:
            return named
        shown = _ALWAYS if self.flags_hidden else _ALWAYS + _FROM_FLAGS
        counts = {"rows": int(self.rows.sum()), "cases": int(labels[self.rows].sum())}
        return named | counts | {name: estimates[name] for name in shown}


def subgroups(
    rows: pa.Table, patients: np.ndarray, flagged: np.ndarray, min_count: int, *, by_year: bool = True
) -> Iterator[Subgroup]:
    labels = labels_of(rows)
    controls = ~labels & (weights_of(rows) > 0)
    outcomes = [labels, ~labels, controls]
    decisions = [outcome & decision for outcome in (labels, controls) for decision in (flagged, ~flagged)]
    for by, groups in _groups(rows, by_year).items():
        named = {name: mask for name, mask in groups.items() if mask.any()}
        count = partial(_patients_in, list(named.values()), patients)
        hidden = hidden_parts(len(named), partial(count, outcomes), min_count)
        flags_hidden = hidden_parts(len(named), partial(count, decisions), min_count, hidden)
        for part, (name, mask) in enumerate(named.items()):
            yield Subgroup(by, name, None if part in hidden else mask, part in flags_hidden)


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
