"""The migration of run folders of format 1, whose config.yaml lacks the keys that now choose their rows."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from catchfm.base import recipes
from catchfm.cohort.config import WHOLE_RECORD
from catchfm.config import Config
from catchfm.sources.checks.activity import ALL
from catchfm.sources.convert import load_events
from catchfm.sources.events import Events


def is_format_1(recorded: dict[str, Any]) -> bool:
    return "history_from" not in recorded["cohort"]


def with_recorded_defaults(config: Config, recorded: dict[str, Any]) -> Config:
    """Two keys had other defaults, which the command that made the run need not have named."""
    cohort = replace(config.cohort, task=config.cohort.task or recorded["cohort"]["task"])
    if cohort.history_months == WHOLE_RECORD:
        cohort.history_months = recorded["cohort"]["history_months"]
    return replace(config, cohort=cohort)


def format_1_rules(config: Config, recorded: dict[str, Any]) -> Config:
    """The config with that release's behaviour in place of today's defaults."""
    config = with_recorded_defaults(config, recorded)
    recipe = recipes.read("source", config.data.source)
    was_distinct = recipe.get("distinct", "nhird" in (config.data.source, recipe.get("extends")))
    data = replace(config.data, distinct=was_distinct, start="0001-01-01", accept=["all"], inferred_cover=False)
    data.values = False
    data.partition_events = sys.maxsize  # the checksum of its records was taken in one pass
    events = load_events(data)
    if not (data.end or events.info["shifted_dates"]):
        data.end = _end_of_last_busy_month(events)
    months = config.cohort.history_months
    cohort = replace(config.cohort, seen_within_months=months, history_from="record", censoring="none", sex="any")
    return replace(config, data=data, cohort=cohort)


def _end_of_last_busy_month(events: Events) -> str:
    visits = events.visits_by_month[ALL]
    least = 0.05 * np.median(list(visits.values()))
    month = np.datetime64(max(month for month, count in visits.items() if count >= least))
    return str(month + np.timedelta64(1, "M") - np.timedelta64(1, "D"))
