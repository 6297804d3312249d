"""Builds a cohort's folder."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from catchfm.cohort.audit import balance, count_splits
from catchfm.cohort.case_control import select_cases_and_controls
from catchfm.cohort.config import CohortConfig
from catchfm.cohort.folds import hold_out_fold
from catchfm.cohort.giveaways import measure_giveaways
from catchfm.cohort.outcome import resolved
from catchfm.cohort.people import summarise_people
from catchfm.cohort.population import select_population
from catchfm.cohort.shortcuts import find_shortcuts
from catchfm.cohort.splits import assign_splits, write_splits
from catchfm.cohort.study import Study, open_study
from catchfm.cohort.supplied import select_labelled
from catchfm.errors import UserError
from catchfm.progress import progress
from catchfm.sources.config import DataConfig
from catchfm.sources.events import REGISTRY, Events
from catchfm.sources.span import Span
from catchfm.storage import write_json

_IN_ORDER = "ORDER BY subject_id, prediction_time"


def write_cohort(events: Events, data: DataConfig, config: CohortConfig, folder: Path, unfolded: Path | None) -> None:
    """`unfolded` holds the same design's rows without folds, by which folds are stratified."""
    if config.confirm == "registry" and not any(code.startswith(REGISTRY) for code in events.codes["code"].to_pylist()):
        raise UserError(
            "cohort.confirm=registry needs a registry, such as NHIRD's HV table: add it or use second_code."
        )
    if not config.labels:
        span = Span(events, data)
        span.require_unbroken(span.start, span.end)
    with open_study(events, data, config, folder) as study, progress("Building the cohort"):
        assign_splits(study)
        if unfolded:
            hold_out_fold(study, unfolded)
        since, until = (None, None) if config.labels else (study.span.start, study.end)
        summarise_people(study, "splits", since, until)
        if config.labels:
            selection = select_labelled(study)
        elif config.case_control:
            selection = select_cases_and_controls(study)
            population = select_population(replace(study, config=resolved(config)), "population", with_train=False)
            population["splits"] = count_splits(study, "population", ("tuning", "held_out"))
            selection["population"] = population
            study.write(f"FROM population {_IN_ORDER}", folder / "population.parquet")
        else:
            selection = select_population(study, "cohort", with_train=True)
        study.write(f"FROM cohort {_IN_ORDER}", folder / "rows.parquet")
        study.write(f"FROM in_gap {_IN_ORDER}", folder / "in_gap.parquet")
        write_splits(study, folder)
        write_json(folder / "audit.json", _audit(study) | selection)


def _audit(study: Study) -> dict[str, Any]:
    config = study.config
    assert config.outcome
    population = "population" if config.case_control else "cohort"
    counts = study.records(
        f"""SELECT (SELECT count(*) FROM in_gap) AS in_gap,
                   (SELECT count(*) FROM {population} WHERE censored AND split = 'held_out') AS censored,
                   count(diagnosed) AS patients_with_outcome,
                   count(first_target) - count(diagnosed) AS patients_unconfirmed,
                   count(*) - count(split) AS patients_without_split,
                   count(*) - count(birth) AS patients_without_age
            FROM people"""
    )
    shortcuts, marked = find_shortcuts(study)
    return {
        "task": config.name,
        "outcome": "the labelled outcome" if config.labels else config.outcome["description"],
        "design": "labels" if config.labels else Path(config.design).stem,
        "end": study.end,
        "splits": count_splits(study, "cohort"),
        **counts[0],
        "balance": balance(study),
        "shortcuts": shortcuts,
        "giveaways": measure_giveaways(study, marked),
    }
