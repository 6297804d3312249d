"""Task recipes: the codes that make a case."""

import re
from pathlib import Path
from typing import Any

from catchfm.base import recipes
from catchfm.errors import UserError, unknown

ALL_CANCERS = "cancers"
_LISTS = ("codes", "exact", "except", "history")
_KEYS = ("description", "cancer", *_LISTS)


def expand(tasks: list[str]) -> list[str]:
    """With every shipped cancer of one site in place of `cancers`."""
    named = [_site_cancers() if task.lower() == ALL_CANCERS else [task] for task in tasks]
    return list(dict.fromkeys(task for group in named for task in group))


def _site_cancers() -> list[str]:
    return [name for name in recipes.shipped("task") if read_task(name)["cancer"]]


def read_task(task: str) -> dict[str, Any]:
    recipe = recipes.read("task", task)
    for key in recipe.keys() - _KEYS:
        raise unknown(f"key in the task {task}:", key, _KEYS)
    if not isinstance(recipe.get("cancer"), bool):
        raise UserError(f"The task {task} needs `cancer: true` or `cancer: false`: true leaves out earlier cancers.")
    codes = {key: recipe.get(key) or [] for key in _LISTS}
    for key, patterns in codes.items():
        spelt = isinstance(patterns, list) and all(re.fullmatch(r"[^/]+/.+", str(code)) for code in patterns)
        if not spelt or not (codes["codes"] or codes["exact"]):
            raise UserError(f"`{key}` in the task {task} must be a list of SYSTEM/code, such as [ICD9CM/162].")
    description = str(recipe.get("description") or Path(task).stem)
    return {"task": task, "description": description, "cancer": recipe["cancer"], **codes}
