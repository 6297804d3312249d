"""A cohort config with its task's recipe inside, so that a saved model needs no file."""

from dataclasses import replace
from typing import Any

from catchfm.base.schema import Role, keys_with
from catchfm.cohort.config import CohortConfig, as_list
from catchfm.cohort.tasks import ALL_CANCERS, expand, read_task
from catchfm.errors import UserError

# Labels from a file say nothing of which codes make their outcome.
_UNNAMED: dict[str, Any] = {
    "task": None,
    "description": "the labelled outcome",
    "cancer": False,
    "codes": [],
    "except": [],
}


def task_configs(config: CohortConfig) -> dict[str, CohortConfig]:
    """A config for each of the run's tasks, by name: one for each label file, or else for each task."""
    tasks = expand(as_list(config.task))
    if config.labels and len(tasks) > 1:
        raise UserError("With cohort.labels each file is a task, so cohort.task may name only one outcome.")
    if config.labels:
        singles = [replace(config, task=tasks, labels=file) for file in as_list(config.labels)]
    else:
        singles = [replace(config, task=task) for task in tasks]
    names = [single.name.casefold() for single in singles]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise UserError(f"Two of the run's tasks would be named {repeated}, after their files: rename one.")
    if config.folds and len(singles) > 1:
        raise UserError("cohort.folds are stratified by one task's cases: remove it, or run one task at a time.")
    return {single.name: single for single in singles}


def with_outcome(config: CohortConfig) -> CohortConfig:
    """The config with its task's recipe inside. One that was read for another task is replaced."""
    if isinstance(config.task, list) or isinstance(config.labels, list) or config.task == ALL_CANCERS:
        raise UserError("This works on one task at a time: give cohort.task one name, or cohort.labels one path.")
    if config.outcome and config.outcome.get("task") == config.task:
        return config
    return replace(config, outcome=read_task(config.task) if config.task else _UNNAMED)


def population_config(config: CohortConfig) -> CohortConfig:
    """The rules of the population that a model is calibrated on and scores, as plain values."""
    config = with_outcome(config)
    if not config.case_control:
        return config
    defaults = CohortConfig()
    rules = {key: getattr(defaults, key) for key in keys_with(CohortConfig, Role.DESIGN_ONLY)}
    # A paper may take in children, whom no list should. An older limit is the programme's own.
    return replace(config, **rules, min_age=max(config.min_age, defaults.min_age))
