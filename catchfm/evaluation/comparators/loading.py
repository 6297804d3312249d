"""From `evaluation.comparators` to a score for each held-out row. It needs no model, so mistakes show early."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from catchfm.base import digests, recipes
from catchfm.cohort.build import codes_matching
from catchfm.cohort.cohort import Cohort
from catchfm.errors import UserError
from catchfm.evaluation.comparators.facts import Facts
from catchfm.evaluation.comparators.rule import Rule
from catchfm.evaluation.comparators.score_file import ScoreFile
from catchfm.evaluation.comparators.values import latest, microseconds
from catchfm.sources.config import DataConfig
from catchfm.sources.events import Events


@dataclass(frozen=True)
class Scores:
    """One comparator's scores on one task's real list."""

    rows: pa.Table  # subject_id and prediction_time
    values: np.ndarray  # NaN where it gives none
    is_yes_no: bool
    is_undated: bool  # it reads something that may have been recorded after t
    description: str

    @property
    def digest(self) -> str:
        return digests.digest(digests.array_digest(np.nan_to_num(self.values, nan=np.inf)), self.is_yes_no)

    def of(self, rows: pa.Table) -> np.ndarray:
        """The scores of those rows, which must be among its own."""
        own, asked = (
            (each["subject_id"].to_numpy(), microseconds(each["prediction_time"])) for each in (self.rows, rows)
        )
        places = latest(*own, *asked)
        if (places < 0).any() or (own[1][places] != asked[1]).any():
            raise UserError(
                "The run's records have changed since it was tested: use `catchfm evaluate` on the new ones."
            )
        return self.values[places]


def files_by_task(files: Mapping[str, str | None], tasks: Collection[str]) -> dict[str, dict[str, str | None]]:
    """For each task, the same files with None for those that are meant for other tasks."""
    applied = _read(files, tasks, None)
    return {task: {name: file if name in applied[task] else None for name, file in files.items()} for task in tasks}


def load_scores(
    files: Mapping[str, str | None], events: Events, data: DataConfig, cohorts: dict[str, Cohort]
) -> dict[str, dict[str, Scores]]:
    """By task, and then by comparator."""
    scores: dict[str, dict[str, Scores]] = {task: {} for task in cohorts}
    for task, comparators in _read(files, cohorts, data.date_format).items():
        parts = cohorts[task].population("held_out"), cohorts[task].in_gap("held_out")
        columns = ["subject_id", "prediction_time", "last_day", "age", "sex"]
        rows = pa.concat_tables([part.select(columns) for part in parts])
        if not len(rows):
            continue
        for name, comparator in comparators.items():
            with _naming(name):
                scores[task][name] = _scores(
                    comparator, Facts(rows, events, partial(codes_matching, events, data)), task
                )
    return scores


def _read(
    files: Mapping[str, str | None], tasks: Collection[str], date_format: str | None
) -> dict[str, dict[str, Rule | ScoreFile]]:
    applied: dict[str, dict[str, Rule | ScoreFile]] = {task: {} for task in tasks}
    for name, file in files.items():
        if not file:
            continue
        path = Path(file).expanduser()
        is_file = path.is_file() and file.lower() not in recipes.shipped("rule")
        is_rule = path.suffix.lower() in (".yaml", ".yml") or not (path.suffix or is_file)
        with _naming(name):
            comparator = Rule.read(file) if is_rule else ScoreFile.read(path, name, date_format)
            meant = comparator.tasks
            own = [task for task in tasks if not meant or task.lower() in meant]
            if not own:
                raise UserError(f"It is only for other tasks than {', '.join(tasks)}: set it to null to do without.")
        for task in own:
            applied[task][name] = comparator
    return applied


def _scores(comparator: Rule | ScoreFile, facts: Facts, task: str) -> Scores:
    values = comparator.scores(facts, task)
    given = values[~np.isnan(values)]
    if not len(given):
        raise UserError(
            f"It scores none of the {len(values):,} held-out rows: it needs their people, with values or scores from "
            "no later than the prediction times."
        )
    has_points = isinstance(comparator, Rule) and comparator.form == "points"
    is_yes_no = not has_points and bool(np.isin(given, [0, 1]).all())
    keys = facts.rows.select(["subject_id", "prediction_time"])
    return Scores(keys, values, is_yes_no, bool(facts.undated), comparator.description)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"Comparator {name}: {error}") from None
