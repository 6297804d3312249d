"""Builds a cohort's folder."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from catchfm.base.progress import progress
from catchfm.base.storage import write_json
from catchfm.cohort.audit.balance import balance, count_splits
from catchfm.cohort.audit.leakage import measure_leakage
from catchfm.cohort.audit.shortcuts import find_shortcuts
from catchfm.cohort.config import CohortConfig
from catchfm.cohort.database import CohortDatabase, open_database
from catchfm.cohort.designs.case_control import select_cases_and_controls
from catchfm.cohort.designs.label_files import select_labelled
from catchfm.cohort.designs.population import select_population
from catchfm.cohort.folds import hold_out_fold
from catchfm.cohort.follow_up import write_follow_up
from catchfm.cohort.outcome import population_config
from catchfm.cohort.people import summarise_people
from catchfm.cohort.splits import assign_splits, write_splits
from catchfm.cohort.weighting import IN_ORDER, fit_censoring, write_weighted
from catchfm.errors import UserError
from catchfm.sources.checks.span import Span
from catchfm.sources.config import DataConfig
from catchfm.sources.events import REGISTRY, Events


def write_cohort(events: Events, data: DataConfig, config: CohortConfig, folder: Path, unfolded: Path | None) -> None:
    """`unfolded` holds the same design's rows without folds, by which folds are stratified."""
    if config.confirm == "registry" and not any(code.startswith(REGISTRY) for code in events.codes["code"].to_pylist()):
        raise UserError(
            "cohort.confirm=registry needs a registry, such as NHIRD's HV table: add it or use second_code."
        )
    if not config.labels:
        span = Span(events, data)
        span.require_unbroken(span.start, span.end)
    with open_database(events, data, config, folder) as db, progress("Building the cohort"):
        assign_splits(db)
        if unfolded:
            hold_out_fold(db, unfolded)
        since, until = (None, None) if config.labels else (db.span.start, db.end)
        summarise_people(db, "splits", since, until)
        if config.labels:
            selection = select_labelled(db)
        elif config.case_control:
            selection = select_cases_and_controls(db)
            population = select_population(
                replace(db, config=population_config(config)), "population", with_train=False
            )
            population["splits"] = count_splits(db, "population", ("tuning", "held_out"))
            selection["population"] = population
        else:
            selection = select_population(db, "cohort", with_train=True)
        _write_rows(db, folder)
        write_follow_up(db, folder / "follow_up.parquet")
        write_splits(db, folder)
        write_json(folder / "audit.json", _audit(db) | selection)


def _write_rows(db: CohortDatabase, folder: Path) -> None:
    config = db.config
    population = "population" if config.case_control else "cohort"
    censoring = fit_censoring(db, population, folder)
    weighted = {"population": "population", "in_gap": "in_gap"} if config.case_control else {}
    if not (config.case_control or config.labels):
        weighted = {"cohort": "rows", "in_gap": "in_gap"}
    for table, name in ({"cohort": "rows", "in_gap": "in_gap"} | weighted).items():
        if table in weighted:
            write_weighted(db, table, censoring, folder / f"{name}.parquet")
        else:
            db.write(f"FROM {table} {IN_ORDER}", folder / f"{name}.parquet")


def _audit(db: CohortDatabase) -> dict[str, Any]:
    config = db.config
    assert config.outcome
    population = "population" if config.case_control else "cohort"
    counts = db.records(
        f"""SELECT (SELECT count(*) FROM in_gap WHERE split = 'held_out') AS in_gap,
                   (SELECT count(*) FROM {population} WHERE censored AND split = 'held_out') AS censored,
                   count(diagnosed) AS patients_with_outcome,
                   count(first_target) - count(diagnosed) AS patients_unconfirmed,
                   count(*) - count(split) AS patients_without_split,
                   count(*) - count(birth) AS patients_without_age
            FROM people"""
    )
    shortcuts, marked = find_shortcuts(db)
    return {
        "task": config.name,
        "outcome": "the labelled outcome" if config.labels else config.outcome["description"],
        "design": "labels" if config.labels else Path(config.design).stem,
        "end": db.end,
        "splits": count_splits(db, "cohort"),
        **counts[0],
        "balance": balance(db),
        "shortcuts": shortcuts,
        "giveaways": measure_leakage(db, marked),
    }
