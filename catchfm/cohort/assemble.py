"""Builds the folders of a run's cohorts, from one scan of the events."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from catchfm.base.partitions import Work
from catchfm.base.progress import progress
from catchfm.base.storage import write_json
from catchfm.cohort.audit.attributes import attribute_giveaways
from catchfm.cohort.audit.balance import balance, count_splits
from catchfm.cohort.audit.leakage import measure_leakage
from catchfm.cohort.audit.shortcuts import draw_sample, find_shortcuts, read_samples
from catchfm.cohort.codes import classify_codes
from catchfm.cohort.config import CohortConfig
from catchfm.cohort.database import CohortDatabase, open_database
from catchfm.cohort.designs.case_control import select_cases_and_controls
from catchfm.cohort.designs.label_files import select_labelled
from catchfm.cohort.designs.population import censor_silent_leavers, find_eligible, select_population
from catchfm.cohort.folds import hold_out_fold
from catchfm.cohort.follow_up import find_ends, write_follow_up
from catchfm.cohort.outcome import population_config
from catchfm.cohort.partitions import by_partition
from catchfm.cohort.people import choose_task, define_visits, summarise_people
from catchfm.cohort.silence import infers_leaving, mark_silent_leavers, measure_attendance
from catchfm.cohort.splits import assign_splits, write_splits
from catchfm.cohort.weighting import fit_censoring, write_weighted
from catchfm.errors import UserError
from catchfm.sources.checks.span import Span
from catchfm.sources.config import DataConfig
from catchfm.sources.events import REGISTRY, Events

_SELECTED = "FROM selected ORDER BY subject_id, prediction_time"


def write_cohorts(
    events: Events, data: DataConfig, configs: dict[Path, CohortConfig], unfolded: Path | None, work: Work
) -> None:
    """Fill each folder. The configs differ only in their task or label file.

    `unfolded` holds the same design's rows without folds, by which folds are stratified.
    """
    scratch, shared = next(iter(configs.items()))
    _require_usable(events, data, shared)
    with open_database(events, data, shared, scratch) as db, progress("Building the cohort"):
        assign_splits(db)
        if unfolded:
            hold_out_fold(db, unfolded)
        classify_codes(db, [config.outcome or {} for config in configs.values()])
        steps = _read_events(db, work, len(configs))

        tasks = [(replace(db, config=config), folder) for folder, config in configs.items()]
        audits = []
        for number, (task, folder) in enumerate(tasks):
            choose_task(task, number)
            selection = _write_rows(task, number, steps, folder)
            write_follow_up(task, folder / "follow_up.parquet")
            write_splits(task, folder)
            task.read("cohort", folder / "rows.parquet")
            audits.append(_describe(task) | selection)
            draw_sample(task, number)

        read_samples(db, work, len(tasks))
        for number, (task, folder) in enumerate(tasks):
            task.read("cohort", folder / "rows.parquet")
            shortcuts, marked = find_shortcuts(task, work, number)
            giveaways = measure_leakage(task, marked) + attribute_giveaways(task, work)
            write_json(folder / "audit.json", audits[number] | {"shortcuts": shortcuts, "giveaways": giveaways})


def _require_usable(events: Events, data: DataConfig, config: CohortConfig) -> None:
    if config.confirm == "registry" and not any(code.startswith(REGISTRY) for code in events.codes["code"].to_pylist()):
        raise UserError(
            "cohort.confirm=registry needs a registry, such as NHIRD's HV table: add it or use second_code."
        )
    if not config.labels:
        span = Span(events, data)
        span.require_unbroken(span.start, span.end)


def _read_events(db: CohortDatabase, work: Work, tasks: int) -> list[dict[str, Any]]:
    """Create `persons`, `cover`, and all else that the design needs. Returns the attrition that all tasks share."""
    makes = {"persons": "", "cover": ""}
    if infers_leaving(db):
        makes["attendance"] = ""
    if not db.config.labels:
        makes["eligible"] = "subject_id, t"
    if db.config.labels or db.config.case_control:
        makes["days"] = ""
    attritions = by_partition(db, work, partial(_read_partition, tasks), ["splits", "kinds"], makes)
    if "days" in makes:
        define_visits(db)
    if infers_leaving(db) and mark_silent_leavers(db) and "eligible" in makes:
        censor_silent_leavers(db)
    return [
        steps[0] | {count: sum(step[count] for step in steps) for count in ("rows", "patients")}
        for steps in zip(*attritions, strict=True)
    ]


def _read_partition(tasks: int, db: CohortDatabase) -> list[dict[str, Any]]:
    since, until = (None, None) if db.config.labels else (db.span.start, db.end)
    summarise_people(db, "splits", tasks, since, until)
    find_ends(db)
    if infers_leaving(db):
        measure_attendance(db)
    return [] if db.config.labels else find_eligible(_for_population(db), with_train=not db.config.case_control)


def _for_population(db: CohortDatabase) -> CohortDatabase:
    return replace(db, config=population_config(db.config))


def _write_rows(db: CohortDatabase, number: int, steps: list[dict[str, Any]], folder: Path) -> dict[str, Any]:
    """Returns how they were chosen. `steps` is the attrition that all tasks share."""
    if db.config.labels:
        selection = select_labelled(db)
        db.run("CREATE OR REPLACE VIEW population AS FROM selected")
        db.run("CREATE OR REPLACE VIEW in_gap AS FROM selected LIMIT 0")
        db.write(_SELECTED, folder / "rows.parquet")
        db.write("FROM in_gap", folder / "in_gap.parquet")
        return selection

    population = {"attrition": steps + select_population(_for_population(db), number)}
    censoring = fit_censoring(db)
    write_weighted(db, "in_gap", censoring, folder / "in_gap.parquet")
    if not db.config.case_control:
        write_weighted(db, "population", censoring, folder / "rows.parquet")
        return population
    write_weighted(db, "population", censoring, folder / "population.parquet")
    selection = select_cases_and_controls(db)
    db.write(_SELECTED, folder / "rows.parquet")
    return selection | {"population": population | {"splits": count_splits(db, "population", ("tuning", "held_out"))}}


def _describe(db: CohortDatabase) -> dict[str, Any]:
    config = db.config
    assert config.outcome
    counts = db.records(
        """SELECT (SELECT count(*) FROM in_gap WHERE split = 'held_out') AS in_gap,
                  (SELECT count(*) FROM population WHERE censored AND split = 'held_out') AS censored,
                  count(diagnosed) AS patients_with_outcome,
                  count(first_target) - count(diagnosed) AS patients_unconfirmed,
                  count(*) - count(split) AS patients_without_split,
                  count(*) - count(birth) AS patients_without_age,
                  count(left_silently) AS patients_left_silently
           FROM people"""
    )
    return {
        "task": config.name,
        "outcome": "the labelled outcome" if config.labels else config.outcome["description"],
        "design": "labels" if config.labels else Path(config.design).stem,
        "end": db.end,
        "splits": count_splits(db, "cohort"),
        **counts[0],
        "balance": balance(db),
    }
