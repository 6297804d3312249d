"""A dataset and its cohorts in counts: CATCH-FM's Tables 1, 2, 9 and 10 and Figure 7, and LUMIC's Table 1."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import stats

from catchfm.cohort.config import SPLITS
from catchfm.data.config import VocabularyConfig
from catchfm.data.samples import Samples
from catchfm.data.vocabulary import Vocabulary
from catchfm.evaluation.baseline import demographics_of
from catchfm.evaluation.calibration import labels_of
from catchfm.evaluation.disclosure import is_small
from catchfm.evaluation.subgroups import by_age_and_sex
from catchfm.report.plotting import Chart
from catchfm.report.wording import NOT_COMPUTABLE
from catchfm.runs.prepare import Prepared, prepare
from catchfm.sources.events import MODALITIES
from catchfm.studies.charts import histogram
from catchfm.studies.definition import Cell
from catchfm.studies.measuring import hidden_rows
from catchfm.studies.output import SUPPRESSED, Output, ResultRow, ResultTable, Text

_AGE_BANDS = (18, 35, 50, 65, 70)  # both papers' edges
_PER_PATIENT = ("Years of history", "Visits", "Codes")
_BINS = 30


@dataclass
class _Sheets:
    """Tables, and the same figures as records."""

    min_count: int
    tables: list[ResultTable] = field(default_factory=list)
    records: list[dict[str, Any]] = field(default_factory=list)

    def add(self, title: str, columns: list[str], rows: list[tuple[str, str, list | None]], note: str = "") -> None:
        """A row is its group, its label, and its figures, or None if they are hidden."""
        texts = [
            ResultRow(g, label, list(map(_text, row)) if row else [SUPPRESSED] * len(columns)) for g, label, row in rows
        ]
        self.tables.append(ResultTable(title, ["", *columns], texts, note))
        self.records += [
            {"table": title, "group": group, "row": label, "column": column, "value": float(value)}
            for group, label, row in rows
            for column, value in zip(columns, row or (), strict=False)
            if value is not None and np.isfinite(value)
        ]

    def divided(
        self, age: np.ndarray, sex: np.ndarray, kinds: list[np.ndarray], figures: Callable[[np.ndarray], list]
    ) -> Iterator[tuple[str, str, list | None]]:
        """Rows for everyone, by sex and by age. `kinds` are the people who are counted apart within a row."""
        divisions = {"": {"All": np.ones(len(age), bool)}} | by_age_and_sex(age, sex, _AGE_BANDS)
        for division, groups in divisions.items():
            groups = {name: mask for name, mask in groups.items() if mask.any()}
            counts = np.array([[(mask & kind).sum() for kind in kinds] for mask in groups.values()])
            hidden = hidden_rows(counts, self.min_count)
            for part, (name, mask) in enumerate(groups.items()):
                yield division, name, None if part in hidden else figures(mask)


def describe(cells: list[Cell]) -> Output:
    sheets = _Sheets(cells[0].config.evaluation.min_count)
    charts = []
    described = set[object]()
    for cell in cells:
        data = prepare(cell.config)
        name = ", ".join(cell.labels.values())
        if (records := (data.events.path, cell.config.data.end)) not in described:
            charts += _describe_records(data, sheets, f": {name}" if described else "")
            described.add(records)
        _describe_cohort(data, sheets, f": {name}" if name else "")
    return Output(sheets.tables, charts, {"study.csv": sheets.records})


def _describe_records(data: Prepared, sheets: _Sheets, suffix: str) -> list[Chart]:
    everyone = np.arange(len(data.shards.index))
    end = data.config.data.end
    vocabulary = Vocabulary.empty().grown(data.shards, everyone, VocabularyConfig())
    records = Samples.whole_records(everyone, data.shards, vocabulary, date.fromisoformat(end) if end else None)
    parts = []
    by_code = np.zeros(len(vocabulary), np.int64)
    for _, whole in records.stream():
        batch = whole.without_attributes
        days = np.append(batch.days_before, 0)[np.cumsum(batch.lengths) - batch.lengths]
        parts.append(np.c_[batch.age, batch.sex, days / 365.25, batch.visits, batch.lengths][batch.lengths > 0])
        by_code += np.bincount(batch.codes, minlength=len(vocabulary))
    age, sex, *amounts = np.concatenate(parts).T

    totals = {"Patients": len(everyone), "Patients with records": len(age), "Visits": int(amounts[1].sum())}
    totals |= {"Events": int(by_code.sum()), "Distinct codes": int(np.count_nonzero(by_code))}
    by_modality = {name.capitalize(): int(by_code[vocabulary.modalities == name].sum()) for name in MODALITIES}
    by_split = {split: len(data.patients(split)) for split in ("pretrain", *SPLITS)}
    groups = {"": totals, "Events by modality": by_modality, "Patients by split": by_split}
    rows: list = [(group, name, [n]) for group, counts in groups.items() for name, n in counts.items() if n]
    sheets.add(f"The records{suffix}", ["Count"], rows)

    def figures(mask: np.ndarray) -> list:
        return [int(mask.sum()), *(middle(values[mask]) for values in amounts for middle in (np.mean, np.median))]

    columns = ["Patients", *(f"{name}, {middle}" for name in _PER_PATIENT for middle in ("mean", "median"))]
    rows = list(sheets.divided(age, sex, [np.ones(len(age), bool)], figures))
    sheets.add(f"Each patient's record{suffix}", columns, rows, "Age is at the last visit.")
    return [
        _histogram(name, values, sheets.min_count, suffix) for name, values in zip(_PER_PATIENT, amounts, strict=True)
    ]


def _histogram(name: str, values: np.ndarray, min_count: int, suffix: str) -> Chart:
    top = float(np.quantile(values, 0.99))
    width = np.ceil(max(top, 1) / _BINS) if (values % 1 == 0).all() else max(top, 1) / _BINS
    counts, edges = np.histogram(values, np.arange(0, top + 2 * width, width))
    shown = np.where([is_small(count, min_count) for count in counts], 0, counts)
    return histogram(
        f"{name}{suffix}", "Up to the 99th percentile, without small counts.", shown, edges, name, "Patients"
    )


def _describe_cohort(data: Prepared, sheets: _Sheets, suffix: str) -> None:
    splits = {split: data.rows(split) for split in SPLITS}
    rows = pa.concat_tables(splits.values())
    sizes: list = [
        ("", name, [len(part), len(part["subject_id"].unique()), int(labels_of(part).sum()), _mean(_years(part))])
        for name, part in ({"All": rows} | splits).items()
    ]
    sheets.add(f"The cohort{suffix}", ["Rows", "Patients", "Cases", "Years of history, mean"], sizes)

    rows = rows.sort_by([(key, "ascending") for key in ("subject_id", "boolean_value", "prediction_time")])
    people = rows.filter(np.diff(rows["subject_id"].to_numpy(), append=np.iinfo(np.int64).min) != 0)
    age, sex = demographics_of(people)
    years = _years(people)
    kinds = [labels_of(people), ~labels_of(people)]

    def figures(mask: np.ndarray) -> list:
        groups = [mask & kind for kind in kinds]
        return [value for g in groups for value in (int(g.sum()), _mean(age[g]), _spread(age[g]), _mean(years[g]))]

    traits = "", ": age, mean", ": age, SD", ": years of history, mean"
    columns = [f"{kind}{trait}" for kind in ("Cases", "Others") for trait in traits]
    note = f"Each patient counts once, at their case row or else their last. {_tests(age, sex, kinds)}"
    sheets.add(f"Cases and others{suffix}", columns, list(sheets.divided(age, sex, kinds, figures)), note)


def _tests(age: np.ndarray, sex: np.ndarray, kinds: list[np.ndarray]) -> str:
    ages = [age[kind & ~np.isnan(age)] for kind in kinds]
    sexes = np.array([[(kind & (sex == value)).sum() for value in (1, 2)] for kind in kinds])
    found = {}
    if sexes.sum(axis=0).all() and sexes.sum(axis=1).all():
        found["sex (chi-squared test)"] = stats.chi2_contingency(sexes).pvalue
    if all(len(values) > 1 and np.ptp(values) for values in ages):
        found["age (Welch's t-test)"] = stats.ttest_ind(*ages, equal_var=False).pvalue
    return " ".join(f"For {name}, P {'< 0.0001' if p < 1e-4 else f'= {p:.4f}'}." for name, p in found.items())


def _years(rows: pa.Table) -> np.ndarray:
    return rows["history_days"].to_numpy() / 365.25


def _mean(values: np.ndarray) -> float | None:
    return float(np.nanmean(values)) if np.isfinite(values).any() else None


def _spread(values: np.ndarray) -> float | None:
    return float(np.nanstd(values, ddof=1)) if np.isfinite(values).sum() > 1 else None


def _text(value: float | None) -> Text:
    return Text(NOT_COMPUTABLE if value is None else f"{value:,.1f}" if isinstance(value, float) else f"{value:,}")
