"""The keys of a source recipe. docs/data.md explains them with an example."""

import re
from dataclasses import dataclass, field
from typing import Any, cast

from omegaconf import OmegaConf
from omegaconf.errors import ConfigKeyError, OmegaConfBaseException

from catchfm.base import recipes
from catchfm.base.limits import RANGE_COLUMNS, require_within
from catchfm.errors import UserError, require_one_of, unknown
from catchfm.sources.config import DECIMAL_MARKS, DataConfig
from catchfm.sources.events import MODALITIES, VALUE_COLUMNS
from catchfm.sources.tables.statuses import MEANINGS

PEOPLE = "data.people"  # the name of that file's table


@dataclass
class WithValues:
    """SQL for each of VALUE_COLUMNS. A table's holds for those of its entries under `codes` that have none."""

    numeric_value: str | None = None
    unit: str | None = None
    text_value: str | None = None

    @property
    def values(self) -> dict[str, str]:
        return {name: getattr(self, name) for name in VALUE_COLUMNS if getattr(self, name)}


@dataclass
class Codes(WithValues):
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
class TableSpec(WithValues):
    files: str = ""  # a regular expression, searched for in the path below data.path
    required: bool = False
    for_values: bool = False  # the table is left unread under data.values=false
    is_feed: bool = True  # false if its rows may thin or stop while the extract is whole
    unquoted_tabs: bool = False  # when the file is tab-separated, a quote is an ordinary character

    # The columns to read, besides those under `codes`. A{1..3} stands for A1, A2 and A3.
    text: list[str] = field(default_factory=list)
    dates: list[str] = field(default_factory=list)
    partial_dates: list[str] = field(default_factory=list)  # a year or a month stands for its first day
    optional: list[str] = field(default_factory=list)
    aliases: dict[str, list[str]] = field(default_factory=dict)
    ids: list[str] = field(default_factory=list)  # whole numbers, besides the columns of subject_id, key and lookups
    patterns: dict[str, list[str]] = field(default_factory=dict)  # further names, without spaces; the first wins
    lookalikes: dict[str, str] = field(default_factory=dict)  # names that are refused while that column is missing
    lists_all_codes: bool = False  # refuse a dx3 that holds codes when only dx1 and dx2 are listed
    orders: list[str] = field(default_factory=list)  # of the columns of a file with no header
    shapes: dict[str, str] = field(default_factory=dict)  # names in those orders: the values that suit them
    renamed: dict[str, str | None] = field(default_factory=dict)  # filled from the recipe's `columns`
    ignored: list[str] = field(default_factory=list)  # filled from its `ignore_columns`
    others: dict[str, str] = field(default_factory=dict)  # filled from a person table's headers: ours, and the file's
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
    status: str | None = None  # whether the codes are suspected, ruled out, past or a relative's
    birth: str | None = None
    death: str | None = None
    sex: str | None = None
    covered_from: str | None = None
    covered_to: str | None = None
    split: str | None = None

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.text, *self.dates, *self.partial_dates, *self.code_columns]))

    @property
    def code_columns(self) -> list[str]:
        return [name for codes in self.codes for name in codes.columns]

    @property
    def required_columns(self) -> list[str]:
        return [column for column in self.columns if column not in self.optional]

    @property
    def id_columns(self) -> set[str]:
        joined_by = [part for lookup in self.lookups.values() for part in lookup.by]
        return (self.columns_in(self.subject_id, *self.key, *joined_by) & set(self.text)) | set(self.ids)

    def columns_in(self, *expressions: str | None) -> set[str]:
        """The columns that any of these SQL expressions mentions."""
        sql = " ".join(filter(None, expressions))
        return {column for column in self.columns if re.search(rf"(?i)(?<!\w){re.escape(column)}(?!\w)", sql)}

    def names(self, column: str) -> list[str]:
        """What a file may call the column. The user's name is the only one, so that a slip never reads another."""
        if column in self.renamed:
            name = self.renamed[column]
            return [] if name is None else [name]
        # A column that lists its own name among its patterns gives way to those before it.
        own = [] if column in self.patterns.get(column, []) else [column]
        return [*own, *self.aliases.get(column, ())]

    @property
    def has_patients(self) -> bool:
        return bool(self.subject_id or self.parent)

    @property
    def is_undated(self) -> bool:
        return not self.parent and bool(re.match(r"(?i)\W*(cast\W+)?null\b", self.time or "null"))


@dataclass
class Recipe:
    description: str = ""
    simulated: bool = False
    shifted_dates: bool | None = None
    outcomes_from: str | None = None
    distinct: bool = True  # keep a code once for each patient, time and value
    inferred_cover: bool | None = None
    columns: dict[str, Any] = field(default_factory=dict)
    ignore_columns: list[str] = field(default_factory=list)
    statuses: dict[str, str] = field(default_factory=dict)
    date_format: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    system: str | None = None
    sexes: dict[str, str] = field(default_factory=dict)
    tables: dict[str, TableSpec] = field(default_factory=dict)
    people: TableSpec | None = None  # how data.people is read; by default as for `table`
    define: dict[str, str] = field(default_factory=dict)  # SQL that the tables use as $name
    dictionary: list[str] = field(default_factory=list)  # queries for code, and description or parent_codes
    layouts: dict[str, Any] = field(default_factory=dict)


def load_recipe(data: DataConfig) -> Recipe:
    """The source's recipe, under the settings of the config."""
    own = "columns", "ignore_columns", "date_format", "decimal", "encoding", "system", "sexes", "statuses"
    settings = {name: getattr(data, name) for name in own if getattr(data, name)}
    switches = {name: getattr(data, name) for name in ("distinct", "inferred_cover") if getattr(data, name) is not None}
    recipe = _typed(data.source, settings | switches)
    if recipe.decimal is not None:
        require_one_of(recipe, decimal=DECIMAL_MARKS)
    if data.people:
        recipe.tables[PEOPLE] = cast(TableSpec, recipe.people or _typed("table", {}).people)
    for name, table in recipe.tables.items():
        lists = table.text, table.dates, table.partial_dates, table.optional, table.ids
        for names in (*lists, *(codes.columns for codes in table.codes)):
            names[:] = _expanded(names)
        _list_value_columns(table)
        table.ignored = _expanded(recipe.ignore_columns)
        _check(data.source, name, table, recipe)
    if not any(table.codes for table in recipe.tables.values()):
        raise UserError(
            f"The recipe {data.source} has no table with codes: add one, or start it with 'extends: table'."
        )
    for meaning in recipe.statuses.values():
        if meaning not in MEANINGS:
            raise unknown("meaning in data.statuses", meaning, MEANINGS)
    known = {column.lower(): column for table in recipe.tables.values() for column in table.columns}
    for name, written in recipe.columns.items():
        if name.lower() not in known:
            raise unknown("column", name, known)
        for table in recipe.tables.values():
            if known[name.lower()] in table.columns:
                _rename(table, known[name.lower()], written)
    return recipe


def _list_value_columns(table: TableSpec) -> None:
    """A value that is simply a column need not be listed under `text` as well."""
    for sql in (sql for holder in (table, *table.codes) for sql in holder.values.values()):
        listed = {name.lower() for name in (*table.columns, *table.from_name, "null")}
        if re.fullmatch(r"[^\W\d]\w*", sql) and sql.lower() not in listed:
            table.text.append(sql)


def _rename(table: TableSpec, column: str, written: Any) -> None:
    """Give a column the user's name for it. None turns it off, and a column of codes may have several."""
    # A header that the user has passed over for this column is not taken for another.
    shared = table.patterns.get(column, [])
    table.patterns = {
        other: [pattern for pattern in patterns if other == column or pattern not in shared]
        for other, patterns in table.patterns.items()
    }
    if written is None:
        if column not in table.optional:
            raise UserError(f"data.columns.{column} cannot be null, since that column is needed: give its name.")
        table.renamed[column] = None
        return
    names = _expanded([str(name) for name in written] if isinstance(written, list) else [str(written)])
    if not names or (len(names) > 1 and column not in table.code_columns):
        raise UserError(f"data.columns.{column} must name one column, or several if they hold codes.")
    further = [f"{column}[{number}]" for number in range(2, len(names) + 1)]
    for codes in table.codes:
        if column in codes.columns:
            codes.columns += further
    table.renamed |= dict(zip([column, *further], names, strict=True))
    table.optional = [other for other in table.optional if other != column]


def _typed(source: str, settings: dict[str, Any]) -> Recipe:
    layers = [recipes.read("source", source), settings]
    if base := layers[0].pop("extends", None):
        if base not in recipes.shipped("source"):
            raise unknown("source to extend", str(base), recipes.shipped("source"))
        layers.insert(0, recipes.read("source", str(base)))
    for layer in layers:
        for key in ("sexes", "statuses"):
            if isinstance(layer.get(key), dict):
                layer[key] = {str(written): meaning for written, meaning in layer[key].items()}
    # OmegaConf would take most of a second to copy NHIRD's positions.
    layouts = {name: layout for layer in layers for name, layout in layer.pop("layouts", {}).items()}
    try:
        recipe = cast(Recipe, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(Recipe), *layers)))
    except ConfigKeyError as error:
        keys = getattr(error.object_type, "__dataclass_fields__", ())
        raise unknown(f"key in {source}:", str(error.key), keys) from None
    except (OmegaConfBaseException, TypeError) as error:
        raise UserError(f"The recipe {source} is not valid: {' '.join(str(error).split())}") from None
    recipe.layouts = layouts
    return recipe


def _expanded(names: list[str]) -> list[str]:
    expanded: list[str] = []
    for name in names:
        if match := re.fullmatch(r"(.*)\{(\d{1,18})\.\.(\d{1,18})\}(.*)", name):
            numbers = range(int(match[2]), int(match[3]) + 1)
            total = len(expanded) + len(numbers)
            require_within(total, RANGE_COLUMNS, "columns", f"With {name}, a list has", "shorten the range")
            expanded += [f"{match[1]}{number}{match[4]}" for number in numbers]
        else:
            expanded.append(name)
    return expanded


def _check(source: str, name: str, table: TableSpec, recipe: Recipe) -> None:
    where = f"Table {name} of the recipe {source}"
    of_names = [pattern for patterns in table.patterns.values() for pattern in patterns]
    of_names += [*table.lookalikes.values(), *table.shapes, *table.shapes.values()]
    for pattern in (table.files, *table.from_name.values(), *of_names):
        try:
            re.compile(pattern)
        except re.error as error:
            raise UserError(f"{where} has a pattern that is not a regular expression ({error}).") from None
    if not table.columns:
        raise UserError(f"{where} reads no column: list them under text, dates and codes.")
    if table.codes and not (table.parent or (table.subject_id and (table.time or table.static_facts))):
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
