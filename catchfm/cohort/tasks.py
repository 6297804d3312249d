"""Task recipes: the codes that make a case."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

from catchfm.base import recipes
from catchfm.cohort.config import require_codes, spelt_sex
from catchfm.cohort.patterns import Pattern, code_sets, concepts, parse
from catchfm.errors import UserError, unknown
from catchfm.sources.systems import NINTH, TENTH

ALL_CANCERS = "cancers"
ANY_CANCER = "any_cancer"
_LISTS = ("codes", "exact", "except", "history")
_KEYS = ("description", "cancer", "sex", *_LISTS)


def expand(tasks: list[str]) -> list[str]:
    """With every shipped cancer of one site in place of `cancers`."""
    named = [list(_site_cancers()) if task.lower() == ALL_CANCERS else [task] for task in tasks]
    return list(dict.fromkeys(task for group in named for task in group))


def read_task(task: str) -> dict[str, Any]:
    recipe = recipes.read("task", task)
    for key in recipe.keys() - _KEYS:
        raise unknown(f"key in the task {task}:", key, _KEYS)
    if not isinstance(recipe.get("cancer"), bool):
        raise UserError(f"The task {task} needs `cancer: true` or `cancer: false`: true leaves out earlier cancers.")
    codes = {key: recipe.get(key) or [] for key in _LISTS}
    for key, patterns in codes.items():
        require_codes(patterns, f"`{key}` in the task {task}")
    if not (codes["codes"] or codes["exact"]):
        raise UserError(f"`codes` in the task {task} must be a list of SYSTEM/code, such as [ICD9CM/162].")
    if recipes.locate("task", task) == recipes.shipped("task")[ANY_CANCER]:
        for site in _site_cancers().values():
            codes["codes"] += concepts(site["codes"] + site.get("exact", []))
            codes["history"] += concepts(site.get("history", []))
    sex = spelt_sex(recipe["sex"], f"`sex` in the task {task}") if recipe.get("sex") else _sex_of_organs(codes)
    description = str(recipe.get("description") or Path(task).stem)
    return {"task": task, "description": description, "cancer": recipe["cancer"], "sex": sex, **codes}


@cache
def _site_cancers() -> dict[str, dict[str, Any]]:
    shipped = {name: yaml.safe_load(file.read_bytes()) for name, file in recipes.shipped("task").items()}
    return {name: recipe for name, recipe in shipped.items() if recipe["cancer"] and name != ANY_CANCER}


def _sex_of_organs(codes: dict[str, list[str]]) -> str:
    """The sex whose organs all the codes belong to, or `any`. Only ICD codes and shipped concepts can say."""
    patterns = [parse(code, key == "exact") for key in ("codes", "exact") for code in codes[key]]
    sexes = {_sex_of_diagnosis(pattern) for pattern in patterns if pattern.system in (NINTH, TENTH)}
    others = {pattern for pattern in patterns if pattern.system not in (NINTH, TENTH)}
    if others and "any" not in sexes:
        for site in _site_cancers().values():
            listed = site["codes"] + site.get("exact", [])
            if others & set(map(parse, concepts(listed))):
                sexes |= {_sex_of_diagnosis(parse(code)) for code in listed if code.startswith("ICD")}
    return sexes.pop() if len(sexes) == 1 else "any"


def _sex_of_diagnosis(pattern: Pattern) -> str:
    for sex in ("female", "male"):
        if any(pattern.lies_in(parse(code)) for code in code_sets()[sex]["codes"]):
            return sex
    return "any"
