"""A study as its file and the command line describe it, and the cells of its table."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from catchfm.base import recipes, urls
from catchfm.base.schema import flat, merge, typed
from catchfm.config import Config, load_config, parse_overrides
from catchfm.errors import UserError, require_at_least, require_one_of, unknown
from catchfm.runs.config import require_only
from catchfm.runs.evaluate import TESTABLE
from catchfm.studies.wording import CHOOSABLE, QUANTITIES

# A cell's settings may hold these beside a run's keys.
_OWN_KEYS = ("config", "grid", "test", "only", "only_cases")
_FILTERS = {"age": "[low, high]", "visits": "[low, high]", "sex": "F or M", "prior_cancer": "true or false"}


@dataclass
class StudyDefinition:
    """docs/studies.md describes each key."""

    title: str = "Study"
    note: str = ""
    kind: str = "runs"
    set: dict[str, Any] = field(default_factory=dict)
    vary: dict[str, Any] = field(default_factory=dict)
    folds: int | None = None
    seeds: int = 1
    choose_by: str = "auprc"
    candidates: int | None = None
    rows: str = "population"
    metrics: list[str] = field(default_factory=lambda: ["auroc", "auprc", "sensitivity", "specificity", "ppv"])
    plot: list[str] = field(default_factory=list)
    against: str | None = None
    scaled_down: bool = False

    def __post_init__(self) -> None:
        require_one_of(self, kind=("runs", "describe", "pretraining"), rows=("population", "design"))
        require_one_of(self, choose_by=CHOOSABLE)
        require_at_least(self, 1, "seeds", "candidates")
        require_at_least(self, 2, "folds")
        for name in [*self.metrics, *self.plot, *filter(None, [self.against])]:
            if name not in QUANTITIES:
                raise unknown("metric", name, QUANTITIES)
        for name, levels in self.vary.items():
            named = isinstance(levels, dict) and all(isinstance(level, dict) for level in levels.values())
            if not levels or not (named or isinstance(levels, list)):
                raise UserError(f"To vary {name}, give a list of values, as [1, 2], or names with their settings.")
        if self.plot and not (self.vary and self.against):
            raise UserError("A plot needs something under `vary`, and a metric under `against`.")


@dataclass(frozen=True)
class Cell:
    """One line of the table."""

    labels: dict[str, str]  # the name of its level in each thing that varies
    candidates: list[tuple[dict[str, Any], Config]]  # each point of the grid, or one empty point
    test: dict[str, Any]  # keys under which the model is tested, if not those it was trained with
    only: dict[str, Any]  # held-out rows must have these values, or lie in these ranges
    only_cases: dict[str, Any]
    design: bool  # whether it is measured on a case-control design's own rows

    @property
    def config(self) -> Config:
        return self.candidates[0][1]

    @property
    def name(self) -> str:
        return ", ".join(self.labels.values()) or self.config.model["name"]


def load_study(name: str | None, options: dict[str, Any], small: bool) -> StudyDefinition:
    """The file's keys, under those that scale it down, under the command's options."""
    written = urls.without_secrets(recipes.read("study", name)) if name else {}
    scale = _small()["study"] if small else {}
    if not (written.get("folds") or options.get("folds")):
        scale.pop("folds", None)
    study = typed(StudyDefinition, merge(written, scale))
    vary = dict(study.vary)
    headings = {key.lower(): key for key in vary}
    for given, values in options.get("vary", {}).items():
        key = headings.get(given.lower(), given)
        vary[key] = _chosen(vary[key], values, key) if isinstance(vary.get(key), dict) else values
    changes: dict[str, Any] = options | {"vary": vary}
    return replace(study, **changes)


def cells(study: StudyDefinition, given: dict[str, Any], stand_in: Path) -> list[Cell]:
    """Later layers win: the config, the study's `set`, the scaling down, the keys given, and what the study varies.

    A key that is given and also listed under `vary` takes that one value. `stand_in` is for a small language model.
    """
    named = flat(given)
    base = parse_overrides(study.set)
    vary = {key: [named[key]] if key in named else levels for key, levels in study.vary.items()}
    small = merge(_small()["set"], {"model": {"path": str(stand_in)}}) if study.scaled_down else {}
    chosen = list(product(*(_levels(*item) for item in vary.items())))
    own = [merge(*(settings for _, settings in levels)) for levels in chosen]
    plugins = [_plugin_config(merge(base, given, level), study) for level in own]
    unheard = given.get("model", {}).keys() - {key for plugin in plugins for key in plugin.model}
    found = []
    for levels, level, plugin in zip(chosen, own, plugins, strict=True):
        known = set(plugin.model)
        labels = dict(zip(vary, (label for label, _ in levels), strict=True))
        # Fewer steps of pretraining must not mean some, for a model that would have none.
        scaled = small | {"pretrain": {}} if plugin.pretrain.skipped else small
        found.append(_cell(study, labels, merge(base, _only(scaled, known), _only(given, known | unheard), level)))
    return found


def _cell(study: StudyDefinition, labels: dict[str, str], settings: dict[str, Any]) -> Cell:
    file, grid, test, only, only_cases = (settings.pop(key, None) for key in _OWN_KEYS)
    grid = flat(grid or {})
    test = parse_overrides(test or {})
    for key, values in grid.items():
        if key.startswith(("data.", "cohort.", "evaluation.")) or key in ("seed", "out"):
            raise UserError(f"A grid's candidates must be judged alike, so it cannot search {key}. Vary it instead.")
        if not (isinstance(values, list) and values):
            raise UserError(f"The grid needs a list of values for {key}, as [1, 2].")
    for name, value in [*(only or {}).items(), *(only_cases or {}).items()]:
        _check_filter(name, value)
    require_only(test, "A test", *TESTABLE)

    def config(*layers: dict[str, Any]) -> Config:
        return load_config(file, merge(settings, *layers), with_model=study.kind != "describe")

    points = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())][: study.candidates]
    candidates = [(point, config(parse_overrides(point))) for point in points]
    if study.kind == "runs" and candidates[0][1].train.skipped:
        raise UserError("A study of runs needs training steps. To compare pretraining alone, use `kind: pretraining`.")
    trained = candidates[0][1]
    tested = config(test) if test else trained
    design = study.rows == "design" and trained.cohort.case_control and tested.cohort.case_control
    return Cell(labels, candidates, test, only or {}, only_cases or {}, design)


def _check_filter(name: str, value: Any) -> None:
    if name not in _FILTERS:
        raise unknown("column", name, _FILTERS)
    span = isinstance(value, list) and len(value) == 2 and all(isinstance(end, int | float | None) for end in value)
    valid = {"age": span, "visits": span, "sex": value in ("F", "M"), "prior_cancer": isinstance(value, bool)}
    if not valid[name]:
        raise UserError(f"To choose rows by {name}, give {_FILTERS[name]}, not {value}.")


def _levels(key: str, levels: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(levels, dict):
        return ((str(label), parse_overrides(settings)) for label, settings in levels.items())
    return ((_label(value), parse_overrides({key: value})) for value in levels)


def _label(value: Any) -> str:
    return (" + ".join(map(str, value)) or "none") if isinstance(value, list) else str(value)


def _chosen(levels: dict[str, Any], names: Any, key: str) -> dict[str, Any]:
    names = list(map(str, names if isinstance(names, list) else [names]))
    for name in set(names) - levels.keys():
        raise unknown(key, name, levels)
    return {name: levels[name] for name in names}


def _plugin_config(settings: dict[str, Any], study: StudyDefinition) -> Config:
    """Which model a cell has, and whether it pretrains."""
    chosen = {"model": {key: value for key, value in settings.get("model", {}).items() if key == "name"}}
    chosen["pretrain"] = settings.get("pretrain", {})
    return load_config(settings.get("config"), chosen, with_model=study.kind != "describe")


def _only(settings: dict[str, Any], known: set[str]) -> dict[str, Any]:
    """Keys that are meant for all of a study's models go only to those that have them."""
    return settings | {"model": {key: value for key, value in settings.get("model", {}).items() if key in known}}


def _small() -> dict[str, Any]:
    folder = next(iter(recipes.shipped("study").values())).parent
    return recipes.read("study", str(Path(folder, "_small.yaml")))
