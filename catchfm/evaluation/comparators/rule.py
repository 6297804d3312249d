"""A comparator written as YAML: conditions on age, sex, attributes and codes. docs/evaluation.md has the language.

A condition is 1 where it holds, 0 where it does not, and 0.5 where a missing value leaves it open. So `all` is a
minimum, `any` a maximum and `not` a complement.
"""

from dataclasses import dataclass
from math import inf, isfinite
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catchfm.base import recipes
from catchfm.cohort.config import require_codes, spelt_sex
from catchfm.errors import UserError, unknown
from catchfm.evaluation.comparators.facts import Facts
from catchfm.evaluation.comparators.values import Values
from catchfm.sources.codes import attribute_name
from catchfm.sources.results import read_result

_FORMS = ("when", "points", "score")
_KEYS = ("description", "tasks", *_FORMS)
_OPEN = 0.5
_NAMEABLE = 11  # an error names no value that is rarer


@dataclass(frozen=True)
class Rule:
    description: str
    tasks: list[str]  # those that it is for; none means all
    form: str
    body: Any

    @classmethod
    def read(cls, name: str) -> Self:
        recipe = recipes.read("rule", name)
        for key in recipe.keys() - _KEYS:
            raise unknown("key", key, _KEYS)
        forms = [form for form in _FORMS if form in recipe]
        if len(forms) != 1:
            raise UserError("A rule needs exactly one of `when`, `points` and `score`.")
        tasks = [str(task).lower() for task in _listed(recipe.get("tasks") or [])]
        return cls(str(recipe.get("description") or ""), tasks, forms[0], recipe[forms[0]])

    def scores(self, facts: Facts, task: str) -> np.ndarray:
        """NaN where a missing value leaves the result open."""
        if self.form == "score":
            name = attribute_name(str(self.body))
            return facts.values(name)[0].as_scores(f"Column {name}")
        if self.form == "when":
            return _decided(_holds(self.body, facts))
        lines = _listed(self.body)
        if not lines or not all(isinstance(line, dict) and line.keys() == {"when", "add"} for line in lines):
            raise UserError("Each line of `points` needs `when` and `add`, as in {when: {age: {min: 60}}, add: 2}.")
        points = [_number(line["add"], "add") * _decided(_holds(line["when"], facts)) for line in lines]
        return np.sum(points, axis=0).round(9)  # so that 0.1 + 0.2 ties with 0.3


def _decided(condition: np.ndarray) -> np.ndarray:
    return np.where(condition == _OPEN, np.nan, condition)


def _holds(condition: object, facts: Facts) -> np.ndarray:
    if not isinstance(condition, dict) or not condition:
        raise UserError("A condition holds names and what they must be, as in {age: {min: 50}, sex: female}.")
    return np.min([_test(attribute_name(str(name)), wanted, facts) for name, wanted in condition.items()], axis=0)


def _test(name: str, wanted: object, facts: Facts) -> np.ndarray:
    if wanted in (None, [], {}):
        raise UserError(f"`{name}` is empty: say what it must be.")
    if name in ("all", "any"):
        if not isinstance(wanted, list):
            raise UserError(f"`{name}` takes a list of conditions.")
        parts = [_holds(part, facts) for part in wanted]
        return np.min(parts, axis=0) if name == "all" else np.max(parts, axis=0)
    if name == "not":
        return 1 - _holds(wanted, facts)
    if name == "codes":
        require_codes(_listed(wanted), "`codes`")
        return facts.has_any(_listed(wanted)).astype(np.float64)
    if name == "sex":
        sex = spelt_sex(wanted, "`sex`")
        if sex == "any":
            return np.ones(len(facts.rows))
        return pc.equal(facts.rows["sex"], sex[0].upper()).cast(pa.float64()).fill_null(_OPEN).to_numpy()
    own, recorded = facts.values(name)
    if isinstance(wanted, dict) or name == "age":
        return _in_range(name, wanted, own, recorded)
    return _among(name, _listed(wanted), own, recorded)


def _in_range(name: str, bounds: object, own: Values, recorded: Values) -> np.ndarray:
    if not isinstance(bounds, dict) or bounds.keys() - {"min", "max"}:
        raise UserError(f"The range of `{name}` takes min, max or both, as in {{min: 50, max: 80}}.")
    low = _number(bounds["min"], "min") if "min" in bounds else -inf
    high = _number(bounds["max"], "max") if "max" in bounds else inf
    if low > high:
        raise UserError(f"The min of `{name}` is above its max.")
    if np.isnan(recorded.numbers).all():
        raise UserError(f"`{name}` is given a range, but nobody's {name} is a number.")
    return np.where(np.isnan(own.numbers), _OPEN, (low <= own.numbers) & (own.numbers <= high))


def _among(name: str, wanted: list[Any], own: Values, recorded: Values) -> np.ndarray:
    """A value that nobody has is refused: the records probably spell it in another way."""

    def equal(values: Values, written: object) -> np.ndarray:
        result = read_result(str(written))
        same_category = pc.equal(values.categories, result.category).fill_null(False).to_numpy(zero_copy_only=False)
        return same_category | (values.numbers == result.number)

    for written in wanted:
        if not equal(recorded, written).any():
            counts = recorded.categories.drop_null().value_counts().to_pylist()
            common = sorted(each["values"] for each in counts if each["counts"] >= _NAMEABLE)[:10]
            usual = f" ({', '.join(common)})" if common else ""
            raise UserError(f"Nobody's {name} is '{written}': use a rule with the values that the records have{usual}.")
    return np.where(own.is_known, np.any([equal(own, written) for written in wanted], axis=0), _OPEN)


def _number(value: object, key: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not isfinite(value):
        raise UserError(f"`{key}` must be a number, not '{value}'.")
    return value


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]
