"""The SQL that turns a staged table into events. Names that start with an underscore are ours."""

import re
from collections.abc import Mapping

from catchfm.base.limits import YAML_BYTES, require_within
from catchfm.sources.tables.recipe import Codes, Recipe, TableSpec

# A canonical integer is its own subject_id. Any other text gets 63 bits of its MD5, the same in every extract.
SUBJECT_ID = """
    CREATE MACRO _numbered(id) AS
    if(try_cast(id AS BIGINT)::VARCHAR = id, try_cast(id AS BIGINT), (md5_number_lower(id) >> 1)::BIGINT)
"""
_ROLES = {
    **dict.fromkeys(("status", "sex", "split"), "VARCHAR"),
    **dict.fromkeys(("birth", "death", "covered_from", "covered_to"), "TIMESTAMP"),
}


def name(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def literal(text: str | None) -> str:
    """A view cannot take bound values."""
    return "NULL::VARCHAR" if text is None else "'" + text.replace("'", "''") + "'"


def code_columns(table: TableSpec) -> list[tuple[str, Codes, str | None]]:
    """For each code that a row can hold: its column in `rows_view`, its entry in the recipe, and its source column."""
    sources = [(codes, column) for codes in table.codes for column in codes.columns or [None]]  # type: ignore[list-item]
    return [(f"_code_{number}", codes, column) for number, (codes, column) in enumerate(sources)]


def value_columns(table: TableSpec, code_column: str, codes: Codes) -> dict[str, str]:
    """The column of `rows_view` for each of VALUE_COLUMNS that goes with this code."""
    return {key: f"_{key}" for key in table.values} | {key: f"{code_column}_{key}" for key in codes.values}


def written(table_name: str, column: str) -> str:
    """A column of results, as `survey` takes it."""
    return f"""
        SELECT _subject_id AS subject_id, {name(column)}::VARCHAR AS written FROM {name(table_name + " rows")}
        WHERE _dropped = 0 AND {name(column)} IS NOT NULL
    """


def reasons(table: TableSpec) -> dict[str, str]:
    """Why a row is dropped, and the condition. The first that holds is the one counted."""
    found = {}
    if table.parent:
        found[f"with no {table.parent} row, or with several patients' rows"] = "_subject_id IS NULL"
    elif table.subject_id:
        found["with no patient ID"] = "_source_id IS NULL"
    found |= {reason: f"_drop_{number}" for number, reason in enumerate(table.drop)}
    if (table.time or table.parent) and not table.static_facts:
        found["with no date"] = "_time IS NULL"
    if table.codes and (table.parent or not table.key):
        held = ["_birth", "_death", "_sex", "_covered_from", "_split", *(column for column, *_ in code_columns(table))]
        found["with no code"] = " AND ".join(f"{column} IS NULL" for column in held)
    return found


def staged_views(table_name: str, files: list[str], empty: Mapping[str, str]) -> str:
    """The table, and for our own use the same with each row's place.

    Columns that are `empty`, each with its type, are constants, so that DuckDB skips all that is made from them.
    """
    constants = ", ".join(f"NULL::{kind} AS {name(column)}" for column, kind in empty.items())
    placed = name(table_name + " placed")
    return f"""
        CREATE OR REPLACE VIEW {placed} AS
        SELECT * {f"REPLACE ({constants})" if empty else ""}, file_index AS _file, file_row_number AS _row
        FROM read_parquet([{", ".join(map(literal, files))}], hive_partitioning = false);
        CREATE OR REPLACE VIEW {name(table_name)} AS SELECT * EXCLUDE (_file, _row) FROM {placed}
    """


def rows_view(table_name: str, recipe: Recipe) -> str:
    """Each staged row with what the recipe makes of it, and `_dropped`: 0, or the number of its reason."""
    table = recipe.tables[table_name]
    dropped = " ".join(f"WHEN {condition} THEN {number}" for number, condition in enumerate(reasons(table).values(), 1))
    return f"""
        CREATE VIEW {name(table_name + " rows")} AS
        SELECT *, (CASE WHEN false THEN 0 {dropped} ELSE 0 END)::UTINYINT AS _dropped
        FROM ({_with_columns(table_name, recipe, _made_columns(table, recipe))})
    """


def ids_view(table_name: str, recipe: Recipe) -> str:
    """The same with `_source_id` alone, which seldom needs a join."""
    source_id = _made_columns(recipe.tables[table_name], recipe)["_source_id"]
    return f"CREATE VIEW {name(table_name + ' ids')} AS {_with_columns(table_name, recipe, {'_source_id': source_id})}"


def _made_columns(table: TableSpec, recipe: Recipe) -> dict[str, str]:
    defined = {"$inferred_cover": f"({'NULL' if recipe.inferred_cover is None else recipe.inferred_cover})::BOOLEAN"}
    for word, text in recipe.define.items():
        defined[f"${word}"] = f"({_filled(text, defined)})"
    time = _column_or_sql(table.time, table) or ("_parent._time" if table.parent else "NULL")
    time = f"({_filled(time, defined)})::TIMESTAMP"

    def sql(text: str | None, kind: str, column: str | None = None) -> str:
        values = {"$value": f"own.{name(column or '')}", "$time": time, "$system": literal(recipe.system)}
        return f"({_filled(_filled(text or 'NULL', defined), values)})::{kind}"

    source_id = sql(_column_or_sql(table.subject_id, table), "VARCHAR")
    made = {
        "_source_id": source_id,
        "_subject_id": "_parent._subject_id" if table.parent else f"_numbered({source_id})",
        "_time": time,
        "_key": _key(table.key, table),
        **{f"_{role}": sql(_column_or_sql(getattr(table, role), table), kind) for role, kind in _ROLES.items()},
        **{f"_{key}": sql(_column_or_sql(text, table), "VARCHAR") for key, text in table.values.items()},
        **{f"_drop_{number}": sql(condition, "BOOLEAN") for number, condition in enumerate(table.drop.values())},
    }
    for column, codes, source in code_columns(table):
        prefix = f"{literal(codes.system + '/')} || " if codes.system else ""
        made[column] = prefix + sql(codes.code, "VARCHAR", source)
        own = {key: sql(_column_or_sql(text, table), "VARCHAR", source) for key, text in codes.values.items()}
        made |= {f"{column}_{key}": text for key, text in own.items()}
        # With a column for each test, an empty cell is a test that was not done.
        if re.fullmatch(r"'[^']*'", codes.code.strip()) and (results := [own[key] for key in own if key != "unit"]):
            made[column] = f"CASE WHEN coalesce({', '.join(results)}) IS NOT NULL THEN {made[column]} END"
    return made


def _with_columns(table_name: str, recipe: Recipe, made: dict[str, str]) -> str:
    """The table's rows with these further columns, joined to the tables that those may read."""
    table = recipe.tables[table_name]
    selected = ", ".join(f"{text} AS {column}" for column, text in made.items())
    joins = [("_parent", table.parent, table.key)] if table.parent else []
    joins += [(alias, lookup.table, lookup.by) for alias, lookup in table.lookups.items()]
    joined = ""
    for alias, other, by in reversed(joins):  # a join's key may read an earlier join
        if _may_read(" ".join([*made.values(), joined]), alias, recipe.tables[other]):
            condition = f"{name(alias)}._key = {_key(by, table)}"
            joined = f"LEFT JOIN {name(other + ' by key')} AS {name(alias)} ON {condition} {joined}"
    return f"SELECT own.*, {selected} FROM {name(table_name + ' placed')} AS own {joined}"


def _may_read(sql: str, alias: str, joined: TableSpec) -> bool:
    """Whether the SQL names that join, or one of its columns with no table before it."""
    names = "|".join(map(re.escape, [alias, "_subject_id", "_time", *joined.columns]))
    return bool(re.search(rf'(?i)(?<![\w.])(?<!\.")({names})(?!\w)', sql))


def by_key_view(table_name: str, exposed: list[str]) -> str:
    """One row for each key, so that a join never multiplies rows. A key that two patients share finds nothing."""
    values = ", ".join(f"max({name(column)}) AS {name(column)}" for column in ["_subject_id", "_time", *exposed])
    return f"""
        CREATE VIEW {name(table_name + " by key")} AS
        SELECT _key, {values} FROM {name(table_name + " rows")} AS kept
        WHERE _dropped = 0
        GROUP BY _key
        HAVING min(kept._subject_id) IS NOT DISTINCT FROM max(kept._subject_id)
    """


def records(table_name: str, table: TableSpec, columns: list[str], where: str) -> str:
    """A patient's number is looked up in `_ids`, which is several times as fast as hashing each row."""
    rows = f"(FROM {name(table_name + ' rows')} WHERE {where})"
    if table.subject_id and not table.parent and "_subject_id" in columns:
        rows = f"""(
            SELECT own.* REPLACE (ids.subject_id AS _subject_id)
            FROM {rows} AS own LEFT JOIN ({source_ids([table_name])}) AS ids ON ids.source_id = own._source_id
        )"""
    return f"SELECT {', '.join(columns)} FROM {rows}"


def facts(table_name: str, table: TableSpec, role: str, where: str = "true") -> str:
    """A fact may be on every row, so a patient's ID is numbered only once the rows are counted."""
    patient, number = ("_subject_id", "patient") if table.parent else ("_source_id", "_numbered(patient)")
    return f"""
        WITH counted AS (
            SELECT {patient} AS patient, _{role} AS fact, count(*)::INTEGER AS votes FROM {name(table_name + " rows")}
            WHERE _dropped = 0 AND _{role} IS NOT NULL AND {where}
            GROUP BY ALL
        )
        SELECT {number} AS _subject_id, fact, votes FROM counted
    """


def periods(table_name: str) -> str:
    """Yearly extracts list a spell as open until it closes, and a change of employer as a new spell."""
    return f"""
        WITH spells AS (
            SELECT _subject_id, _covered_from AS starts, max(_covered_to) AS ends, count(*) AS listed
            FROM {name(table_name + " rows")}
            WHERE _dropped = 0 AND _covered_from IS NOT NULL
            GROUP BY ALL
        )
        SELECT _subject_id, starts, listed, coalesce(ends < starts, false) AS backwards,
            coalesce(ends, lead(starts) OVER (PARTITION BY _subject_id ORDER BY starts) - INTERVAL 1 DAY) AS ends
        FROM spells
    """


def attribute(table_name: str, column: str) -> str:
    return f"""
        SELECT DISTINCT _subject_id, coalesce(_time, _covered_from) AS since, {name(column)}::VARCHAR AS written
        FROM {name(table_name + " rows")}
        WHERE _dropped = 0 AND {name(column)} IS NOT NULL
    """


def latest_rows(table_name: str, columns: dict[str, str]) -> str:
    """Each person's row with the last period. `columns` are the names to give, with the table's own."""
    chosen = "".join(f", {name(own)}::VARCHAR AS {name(given)}" for given, own in columns.items())
    ties = "".join(f", {name(own)}" for own in columns.values())
    return f"""
        SELECT _subject_id AS subject_id {chosen} FROM {name(table_name + " rows")} AS own
        WHERE _dropped = 0
        QUALIFY row_number() OVER (PARTITION BY _subject_id ORDER BY _covered_from DESC NULLS LAST {ties}) = 1
    """


def list_ids(table_name: str, where: str) -> str:
    """Rows for `_ids`."""
    return f"""
        SELECT {literal(table_name)} AS listed_in, _numbered(_source_id) AS subject_id, _source_id AS source_id
        FROM (SELECT DISTINCT _source_id FROM {name(table_name + " ids")} WHERE _source_id IS NOT NULL AND {where})
    """


def source_ids(table_names: list[str]) -> str:
    return (
        f"SELECT DISTINCT subject_id, source_id FROM _ids WHERE listed_in IN ({', '.join(map(literal, table_names))})"
    )


def _filled(text: str, values: dict[str, str]) -> str:
    filled = re.sub(r"\$\w+", lambda match: values.get(match[0], match[0]), text)
    require_within(len(filled), YAML_BYTES, "bytes", "With its definitions, a recipe's SQL has", "nest fewer of them")
    return filled


def _column_or_sql(text: str | None, table: TableSpec) -> str | None:
    return f"own.{name(text)}" if text in table.columns else text


def _key(parts: list[str], table: TableSpec) -> str:
    """A hash of several parts keeps the joins of billions of claims small. DuckDB's own hash() collides on them."""
    if not parts:
        return "NULL::UBIGINT"
    if len(parts) == 1:
        return f"nullif(({_column_or_sql(parts[0], table)})::VARCHAR, '')"
    text = ", chr(31), ".join(f"({_column_or_sql(part, table)})" for part in parts)
    return f"CASE WHEN concat({text}) <> repeat(chr(31), {len(parts) - 1}) THEN md5_number_lower(concat({text})) END"
