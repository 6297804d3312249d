"""Task recipes: the codes that make a case."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from catchfm import recipes
from catchfm.cohort.config import CohortConfig
from catchfm.errors import UserError, unknown

_KEYS = ("description", "cancer", "codes", "except")


def with_outcome(config: CohortConfig) -> CohortConfig:
    """The config with its task's recipe inside. One that was read for another task is replaced."""
    if config.outcome and config.outcome.get("task") == config.task:
        return config
    return replace(config, outcome=read_task(config.task))


def resolved(config: CohortConfig) -> CohortConfig:
    """The rules of the population that a model is calibrated on and scores, as plain values."""
    config = with_outcome(config)
    if not config.case_control:
        return config
    kept = "task outcome gap_months horizon_months history_months min_history_months confirm"
    return CohortConfig(
        split_fractions=list(config.split_fractions),
        pretrain_fraction=config.pretrain_fraction,
        **{key: getattr(config, key) for key in kept.split()},
    )


def read_task(task: str) -> dict[str, Any]:
    recipe = recipes.read("task", task)
    for key in recipe.keys() - _KEYS:
        raise unknown(f"key in the task {task}:", key, _KEYS)
    if not isinstance(recipe.get("cancer"), bool):
        raise UserError(f"The task {task} needs `cancer: true` or `cancer: false`: true leaves out earlier cancers.")
    codes = {key: recipe.get(key) or [] for key in ("codes", "except")}
    for key, patterns in codes.items():
        spelt = isinstance(patterns, list) and all(re.fullmatch(r"[^/]+/.+", str(code)) for code in patterns)
        if not spelt or not codes["codes"]:
            raise UserError(f"`{key}` in the task {task} must be a list of SYSTEM/code, such as [ICD9CM/162].")
    description = str(recipe.get("description") or Path(task).stem)
    return {"task": task, "description": description, "cancer": recipe["cancer"], **codes}
