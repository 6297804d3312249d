"""The migration of run folders of format 1, whose config.yaml lacks the keys that now choose their rows."""

from dataclasses import replace
from typing import Any

from catchfm import recipes
from catchfm.config import Config


def format_1_rules(config: Config, recorded: dict[str, Any]) -> Config:
    """The config with that release's behaviour in place of today's defaults."""
    recipe = recipes.read("source", config.data.source)
    was_distinct = recipe.get("distinct", "nhird" in (config.data.source, recipe.get("extends")))
    data = replace(config.data, distinct=was_distinct, start="0001-01-01", accept=["all"], inferred_cover=False)
    cohort = replace(config.cohort, seen_within_months=config.cohort.history_months, history_from="record")
    cohort.task = cohort.task or recorded["cohort"]["task"]
    return replace(config, data=data, cohort=cohort)
