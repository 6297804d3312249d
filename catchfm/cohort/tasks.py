"""Task recipes: the codes that make a case."""

import re
from pathlib import Path
from typing import Any

from catchfm.base import recipes
from catchfm.errors import UserError, unknown

_LISTS = ("codes", "exact", "except", "history")
_KEYS = ("description", "cancer", *_LISTS)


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
