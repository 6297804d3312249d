"""A cell's figures: each metric's mean over its runs, with an interval from resampling the patients of all at once."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catchfm.config import Config
from catchfm.evaluation.calibration import labels_of, weights_of
from catchfm.evaluation.disclosure import hidden_parts
from catchfm.evaluation.intervals import Estimates, bootstrap, finite, number_patients
from catchfm.evaluation.scores import read_scores
from catchfm.metrics.formulas import Confusion, Values, threshold_at
from catchfm.metrics.tally import MetricTally
from catchfm.studies.definition import Cell
from catchfm.studies.wording import FACTS, QUANTITIES

_FROM_RANKS = ("auroc", "auprc", *FACTS)


@dataclass(frozen=True)
class FinishedRun:
    config: Config  # of the trained run
    point: dict[str, Any]  # that the grid search chose
    tested: Path
    facts: dict[str, Any]  # as "train.seconds"


@dataclass(frozen=True)
class Measured:
    """A quantity that is left out of `estimates` and `each` rests on too few patients to be shown."""

    cell: Cell
    runs: list[FinishedRun]
    counts: tuple[int, int] | None  # of cases and of other rows, each counted once
    estimates: Estimates  # value, low, high, and sd between the runs
    each: list[dict[str, float | None]]
    patients: list[int]  # among cases and known controls, then among the four outcomes of flagging

    def showing(self, names: Collection[str]) -> "Measured":
        def kept(values: dict[str, Any]) -> dict[str, Any]:
            return {name: value for name, value in values.items() if name in names}

        counts = self.counts if names else None
        return replace(self, counts=counts, estimates=kept(self.estimates), each=list(map(kept, self.each)))


class _Mean(MetricTally):
    """The mean of several tallies that number their patients alike. Each row is in `repeats` of them."""

    def __init__(self, tallies: list[MetricTally], repeats: int) -> None:
        self._tallies = tallies
        self._repeats = repeats
        self.rows = max(tally.rows for tally in tallies)
        self.size = max(tally.size for tally in tallies)

    def weighted(self, weights: np.ndarray) -> Values:
        values = [tally.weighted(weights) for tally in self._tallies]
        return {name: np.mean([one[name] for one in values], axis=0) for name in values[0]}

    def confusion(self) -> Confusion:
        return Confusion(*np.sum([tally.confusion() for tally in self._tallies], axis=0) / self._repeats)

    def counted(self) -> Confusion:
        return Confusion(*np.sum([tally.counted() for tally in self._tallies], axis=0) / self._repeats)


def tuning_values(cell: Cell, candidates: list[Config], metric: str) -> np.ndarray:
    """Net benefit is at the first candidate's threshold, so that a false alarm costs them all the same."""
    thresholds = [_threshold(cell, config) for config in candidates]
    tally = partial(MetricTally, specificity=cell.config.evaluation.specificity, net_benefit_at=thresholds[0])
    values = []
    for config, threshold in zip(candidates, thresholds, strict=True):
        rows = _scores(cell, Path(config.out), "tuning")
        values.append(tally(_risk(rows), labels_of(rows), threshold, weights=weights_of(rows)).values()[metric])
    return np.array(values)


def measure(cell: Cell, runs: list[FinishedRun], seeds: int) -> Measured:
    settings = cell.config.evaluation
    tables = [_chosen_rows(cell, _scores(cell, run.tested, "held_out")) for run in runs]
    thresholds = [_threshold(cell, run.config) for run in runs]
    rows = pa.concat_tables(tables)
    patients = number_patients(rows["subject_id"].to_numpy())
    labels = labels_of(rows)
    numbered = np.split(patients, np.cumsum([len(table) for table in tables])[:-1])
    tallies = [
        MetricTally(
            _risk(table), labels_of(table), threshold, own, weights=weights_of(table), specificity=settings.specificity
        )
        for table, threshold, own in zip(tables, thresholds, numbered, strict=True)
    ]
    estimates = bootstrap({0: _Mean(tallies, seeds)}, settings.resamples, cell.config.seed)[0].estimates()
    values = [
        tally.values() | {name: run.facts.get(name.replace("_", "."), np.nan) for name in FACTS} | {"threshold": cut}
        for tally, run, cut in zip(tallies, runs, thresholds, strict=True)
    ]
    summary = {}
    for name in QUANTITIES:
        each = np.array([one[name] for one in values], float)
        sd = finite(each.std(ddof=1)) if len(each) > 1 and np.isfinite(each).all() else None
        summary[name] = estimates.get(name, {"value": finite(each.mean()), "low": None, "high": None}) | {"sd": sd}
    flagged = _risk(rows) >= np.repeat(thresholds, [len(table) for table in tables])
    kinds = labels, ~labels & (weights_of(rows) > 0)
    groups = [*kinds, *(kind & decision for kind in kinds for decision in (flagged, ~flagged))]
    return Measured(
        cell,
        runs,
        counts=(int(labels.sum()) // seeds, int((~labels).sum()) // seeds),
        estimates=summary,
        each=[{name: finite(one[name]) for name in QUANTITIES} for one in values],
        patients=[len(np.unique(patients[group])) for group in groups],
    )


def suppress(results: list[Measured]) -> list[Measured]:
    """Hide small subgroups as a report does. Lines that divide the same runs by the same columns are parts of one."""
    divisions = defaultdict(list)
    shown = list(results)
    for line, result in enumerate(results):
        if columns := (*result.cell.only, *result.cell.only_cases):
            divisions[result.runs[0].tested, columns].append(line)
    for lines in divisions.values():
        counts = np.array([results[line].patients for line in lines])
        min_count = results[lines[0]].cell.config.evaluation.min_count
        hidden = hidden_rows(counts[:, :2], min_count)
        for part in hidden_rows(counts[:, 2:], min_count, hidden):
            shown[lines[part]] = results[lines[part]].showing(() if part in hidden else _FROM_RANKS)
    return shown


def hidden_rows(counts: np.ndarray, min_count: int, hidden: Collection[int] = ()) -> set[int]:
    """Which rows to hide of a table of patients whose column totals are known."""
    return hidden_parts(len(counts), lambda rows: counts[list(rows)].sum(axis=0), min_count, hidden)


def _scores(cell: Cell, folder: Path, split: str) -> pa.Table:
    return read_scores(folder, f"design_{split}" if cell.design else split)


def _threshold(cell: Cell, config: Config) -> float:
    """Fixed on all the tuning rows of the cohort that the model was trained on."""
    rows = _scores(cell, Path(config.out), "tuning")
    return threshold_at(_risk(rows), labels_of(rows), config.evaluation.specificity, weights_of(rows))


def _risk(rows: pa.Table) -> np.ndarray:
    return rows["risk"].to_numpy().astype(np.float64)


def _chosen_rows(cell: Cell, rows: pa.Table) -> pa.Table:
    return rows.filter(_matching(cell.only) & (~pc.field("boolean_value") | _matching(cell.only_cases)))


def _matching(wanted: dict[str, Any]) -> pc.Expression:
    """A value, or [low, high] for low up to just under high, where null leaves that end open."""
    match = pc.scalar(True)
    for name, value in wanted.items():
        if isinstance(value, list):
            low = -np.inf if value[0] is None else value[0]
            high = np.inf if value[1] is None else value[1]
            match &= (pc.field(name).cast(pa.float64()) >= low) & (pc.field(name).cast(pa.float64()) < high)
        else:
            match &= pc.field(name) == value
    return match
