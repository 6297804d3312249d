"""The cohort stage's entry points. DuckDB is imported only when something is not in the cache."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from catchfm.base import recipes
from catchfm.base.digests import code_digest, content_digest
from catchfm.base.partitions import Work, unfinished
from catchfm.base.storage import temporary, write_json
from catchfm.cohort.cohort import Cohort
from catchfm.cohort.config import CohortConfig
from catchfm.cohort.labels import label_files
from catchfm.cohort.later_period import join_periods
from catchfm.cohort.outcome import population_config, task_configs, with_outcome
from catchfm.errors import UserError
from catchfm.sources.checks.span import Span
from catchfm.sources.config import DataConfig
from catchfm.sources.events import Events

__all__ = [
    "codes_matching",
    "count_reasons",
    "eligible",
    "load_cohort",
    "load_cohorts",
    "load_splits",
    "population_config",
    "task_configs",
]


def load_cohorts(events: Events, data: DataConfig, config: CohortConfig) -> dict[str, Cohort]:
    """Each of the run's tasks by name, as `load_cohort` gives it. Those that the cache lacks are built together."""
    configs = task_configs(config)
    return dict(zip(configs, _load(events, data, list(configs.values())), strict=True))


def load_cohort(events: Events, data: DataConfig, config: CohortConfig) -> Cohort:
    """The labelled rows of a design or of label files, with their audit."""
    return _load(events, data, [config])[0]


def _load(events: Events, data: DataConfig, configs: list[CohortConfig]) -> list[Cohort]:
    if not (test_from := configs[0].test_from):
        return _load_period(events, data, configs)
    if events.info["shifted_dates"]:
        raise UserError("This source shifts each patient's dates, so cohort.test_from means nothing: remove it.")
    if test_from >= str(end := Span(events, data).end):
        raise UserError(f"cohort.test_from={test_from} leaves nothing to test on, as the data ends on {end}.")
    periods = _load_period(events, replace(data, end=test_from), configs), _load_period(events, data, configs)
    cohorts = []
    for earlier, later in zip(*periods, strict=True):
        key = earlier.path.name, later.path.name
        path = _cached(events, data, "cohort", key, partial(join_periods, earlier, later, test_from))
        cohorts.append(replace(earlier, path=path))
    return cohorts


def _load_period(events: Events, data: DataConfig, configs: list[CohortConfig]) -> list[Cohort]:
    configs = [with_outcome(config) for config in configs]
    built: dict[int, Path] = {}

    def build(number: int, folder: Path) -> None:
        """The first task that is missing builds the later ones too, which then only move into place."""
        if number not in built:
            from catchfm.cohort.assemble import write_cohorts

            config = configs[number]
            unfolded = load_cohort(events, data, replace(config, folds=None, fold=None)) if config.folds else None
            for later in range(number, len(configs)):
                built[later] = scratch.enter_context(temporary(folder.parent))
            folders = {path: configs[later] for later, path in built.items()}
            with _work(events, data, [_cohort_key(data, each) for each in folders.values()]) as work:
                write_cohorts(events, data, folders, unfolded.rows_file if unfolded else None, work)
        for file in built[number].iterdir():
            file.rename(folder / file.name)

    cohorts = []
    with ExitStack() as scratch:
        for number, config in enumerate(configs):
            path = _cached(events, data, "cohort", _cohort_key(data, config), partial(build, number))
            cohorts.append(Cohort(path, config.case_control, config.pretrain_split))
    return cohorts


def load_splits(events: Events, data: DataConfig, config: CohortConfig) -> tuple[pa.Table, str]:
    """What `Cohort.splits` and `Cohort.pretrain_split` give, with no cohort built unless folds need its labels."""
    if config.folds:
        return load_cohort(events, data, config).splits(), config.pretrain_split

    def build(folder: Path) -> None:
        from catchfm.cohort.database import open_database
        from catchfm.cohort.splits import assign_splits, write_splits

        with open_database(events, data, config, folder) as db:
            assign_splits(db)
            write_splits(db, folder)

    path = _cached(events, data, "splits", [config.split_fractions, config.pretrain_fraction], build)
    return pq.ParquetFile(path / "splits.parquet").read(), config.pretrain_split


def count_reasons(left_out: pa.Table) -> dict[str, int]:
    """How many fail each rule first, in the order of the rules."""
    reasons = left_out["reason"].combine_chunks()
    counts = np.bincount(reasons.indices.to_numpy(), minlength=len(reasons.dictionary)).tolist()
    return {reason: count for reason, count in zip(reasons.dictionary.to_pylist(), counts, strict=True) if count}


def eligible(
    events: Events, data: DataConfig, config: CohortConfig, as_of: date | Literal["last"]
) -> tuple[pa.Table, pa.Table]:
    """A row for everyone who can be scored, and everyone else's source_id and reason."""
    if as_of != "last" and not isinstance(as_of, date):
        raise UserError(f"--as-of must be a date such as 2013-12-31, or 'last', not '{as_of}'.")
    config = replace(population_config(config), test_from=None)
    settings = _rules_key(data, config), as_of

    def build(folder: Path) -> None:
        from catchfm.cohort.scoring import write_eligible

        with _work(events, data, settings) as work:
            write_eligible(events, data, config, as_of if isinstance(as_of, date) else None, work, folder)

    path = _cached(events, data, "eligible", settings, build)
    rows, left_out = (pq.ParquetFile(path / f"{name}.parquet").read() for name in ("rows", "left_out"))
    names = json.loads((path / "reasons.json").read_bytes())
    reasons = pa.DictionaryArray.from_arrays(left_out["passed"].to_numpy(), names)
    return rows, pa.table({"source_id": left_out["source_id"], "reason": reasons})


def codes_matching(events: Events, data: DataConfig, listed: list[str]) -> list[str]:
    """The dataset's codes that a list stands for, as that of `cohort.require` does."""

    def build(folder: Path) -> None:
        from catchfm.cohort.codes import matching_codes
        from catchfm.cohort.database import open_database

        with open_database(events, data, CohortConfig(), folder) as db:
            write_json(folder / "codes.json", matching_codes(db, listed))

    return json.loads((_cached(events, data, "codes", listed, build) / "codes.json").read_bytes())


def _cohort_key(data: DataConfig, config: CohortConfig) -> object:
    labels = content_digest(Path(config.labels).expanduser(), label_files(config.labels)) if config.labels else None
    return _rules_key(data, config), labels


def _rules_key(data: DataConfig, config: CohortConfig) -> object:
    """A file counts by its name, wherever it lies. The config already holds its recipes' content."""
    settings = asdict(config)
    settings["outcome"].pop("task", None)
    for key in ("task", "design", "labels"):
        settings[key] = settings[key] and Path(settings[key]).name
    return settings, data.start, data.end, sorted(data.accept), data.inferred_cover


def _whole_key(events: Events, settings: object) -> object:
    # Every shipped cancer's codes count as malignancies, whichever task is run.
    return events.path.name, settings, code_digest(Path(__file__).parent, *recipes.shipped("task").values())


def _cached(events: Events, data: DataConfig, stage: str, settings: object, build: Callable[[Path], None]) -> Path:
    try:
        return events.derived(data.cache_folder, stage, _whole_key(events, settings), build)
    except ModuleNotFoundError as error:
        if error.name != "duckdb":
            raise
        raise UserError(
            f"These settings need a {stage} entry that was not prepared, and DuckDB is not installed: install it, or "
            "export the data again with the same settings and the same version of catchfm."
        ) from None


def _work(events: Events, data: DataConfig, settings: object) -> AbstractContextManager[Work]:
    return unfinished(data.cache_folder, _whole_key(events, settings), data.scheduler)
