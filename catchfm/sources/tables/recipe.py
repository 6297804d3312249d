"""The keys of a source recipe. docs/data.md explains them with an example."""

import re
from dataclasses import dataclass, field
from typing import Any, cast

from omegaconf import OmegaConf
from omegaconf.errors import ConfigKeyError, OmegaConfBaseException

from catchfm import recipes
from catchfm.errors import UserError, require_one_of, unknown
from catchfm.sources.config import DataConfig
from catchfm.sources.events import MODALITIES


@dataclass
class Codes:
    columns: list[str] = field(default_factory=list)
    system: str | None = None
    code: str = "$value"  # SQL, for codes that have no single system
    modality: str | None = None  # for systems that do not tell theirs
    drop: str | None = None  # the reason, if these columns are only counted


@dataclass
class Lookup:
    table: str = ""
    by: list[str] = field(default_factory=list)


@dataclass
class Table:
    files: str = ""  # a regular expression, searched for in the path below data.path
    required: bool = False
    unquoted_tabs: bool = False  # when the file is tab-separated, a quote is an ordinary character

    # The columns to read, besides those under `codes`. A{1..3} stands for A1, A2 and A3.
    text: list[str] = field(default_factory=list)
    dates: list[str] = field(default_factory=list)
    partial_dates: list[str] = field(default_factory=list)  # a year or a month stands for its first day
    optional: list[str] = field(default_factory=list)
    aliases: dict[str, list[str]] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)  # filled from the recipe's `columns`
    from_name: dict[str, str] = field(default_factory=dict)  # a regular expression's group in the file's name

    # From here on the values are SQL on those columns, of which the simplest is a column's name.
    key: list[str] = field(default_factory=list)
    parent: str | None = None  # the table whose row with the same key gives the patient and the time
    lookups: dict[str, Lookup] = field(default_factory=dict)
    drop: dict[str, str] = field(default_factory=dict)
    subject_id: str | None = None
    time: str | None = None
    static_facts: bool = False  # rows may have no time
    codes: list[Codes] = field(default_factory=list)
    birth: str | None = None
    death: str | None = None
    sex: str | None = None
    covered_from: str | None = None
    covered_to: str | None = None
    split: str | None = None

    @property
    def columns(self) -> list[str]:
        coded = [name for codes in self.codes for name in codes.columns]
        return list(dict.fromkeys([*self.text, *self.dates, *self.partial_dates, *coded]))

    def names(self, column: str) -> list[str]:
        """What a file may call the column. The user's name is the only one, so that a slip never reads another."""
        return [self.renamed[column]] if column in self.renamed else [column, *self.aliases.get(column, ())]

    @property
    def has_patients(self) -> bool:
        return bool(self.subject_id or self.parent)


@dataclass
class Recipe:
    description: str = ""
    simulated: bool = False
    shifted_dates: bool | None = None
    outcomes_from: str | None = None
    distinct: bool = True  # keep a code once for each patient and time
    columns: dict[str, str] = field(default_factory=dict)
    date_format: str | None = None
    encoding: str = "utf-8"
    system: str | None = None
    sexes: dict[str, str] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)
    define: dict[str, str] = field(default_factory=dict)  # SQL that the tables use as $name
    dictionary: list[str] = field(default_factory=list)  # queries for code, and description or parent_codes
    layouts: dict[str, Any] = field(default_factory=dict)


def load_recipe(data: DataConfig) -> Recipe:
    """The source's recipe, under the settings of the config."""
    own = ("columns", "date_format", "encoding", "system", "sexes")
    recipe = _typed(data.source, {name: getattr(data, name) for name in own if getattr(data, name)})
    if data.distinct is not None:
        recipe.distinct = data.distinct
    for name, table in recipe.tables.items():
        for names in (table.text, table.dates, table.partial_dates, table.optional, *(c.columns for c in table.codes)):
            names[:] = [each for name in names for each in _expanded(name)]
        _check(data.source, name, table, recipe)
    if not any(table.codes for table in recipe.tables.values()):
        raise UserError(
            f"The recipe {data.source} has no table with codes: add one, or start it with 'extends: table'."
        )
    known = {column.lower(): column for table in recipe.tables.values() for column in table.columns}
    for name, written in recipe.columns.items():
        if name.lower() not in known:
            raise unknown("column", name, known)
        for table in recipe.tables.values():
            table.renamed[known[name.lower()]] = written
            table.optional = [column for column in table.optional if column != known[name.lower()]]
    return recipe


def _typed(source: str, settings: dict[str, Any]) -> Recipe:
    layers = [recipes.read("source", source), settings]
    if base := layers[0].pop("extends", None):
        if base not in recipes.shipped("source"):
            raise unknown("source to extend", str(base), recipes.shipped("source"))
        layers.insert(0, recipes.read("source", str(base)))
    for layer in layers:
        if isinstance(layer.get("sexes"), dict):
            layer["sexes"] = {str(written): sex for written, sex in layer["sexes"].items()}
    # OmegaConf would take most of a second to copy NHIRD's positions.
    layouts = {name: layout for layer in layers for name, layout in layer.pop("layouts", {}).items()}
    try:
        recipe = cast(Recipe, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(Recipe), *layers)))
    except ConfigKeyError as error:
        raise unknown(f"key in {source}:", str(error.key), getattr(error.object_type, "__annotations__", ())) from None
    except (OmegaConfBaseException, TypeError) as error:
        raise UserError(f"The recipe {source} is not valid: {' '.join(str(error).split())}") from None
    recipe.layouts = layouts
    return recipe


def _expanded(name: str) -> list[str]:
    if match := re.fullmatch(r"(.*)\{(\d+)\.\.(\d+)\}(.*)", name):
        return [f"{match[1]}{number}{match[4]}" for number in range(int(match[2]), int(match[3]) + 1)]
    return [name]


def _check(source: str, name: str, table: Table, recipe: Recipe) -> None:
    where = f"Table {name} of the recipe {source}"
    for pattern in (table.files, *table.from_name.values()):
        try:
            re.compile(pattern)
        except re.error as error:
            raise UserError(f"{where} has a pattern that is not a regular expression ({error}).") from None
    if not table.columns:
        raise UserError(f"{where} reads no column: list them under text, dates and codes.")
    if table.codes and not (table.parent or (table.subject_id and table.time)):
        raise UserError(f"{where} has codes, so it needs subject_id and time, or a parent.")
    if not table.has_patients and (table.birth or table.death or table.sex or table.covered_from or table.split):
        raise UserError(f"{where} says something of patients, so it needs subject_id.")
    for codes in table.codes:
        if codes.modality is not None:
            require_one_of(codes, modality=MODALITIES)
    joined = [(table.parent, table.key)] if table.parent else []
    for other, by in joined + [(lookup.table, lookup.by) for lookup in table.lookups.values()]:
        if other not in list(recipe.tables)[: list(recipe.tables).index(name)]:
            raise UserError(f"{where} joins {other}, which must be one of the tables above it.")
        if not by or len(by) != len(recipe.tables[other].key):
            raise UserError(f"{where} joins {other}, so both need a key with the same number of columns.")
