"""What differs between databases. Another ADBC driver needs one more entry in DRIVERS."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from catchfm.sources.tables.block import BLOCK_BYTES, BLOCK_ROWS


@dataclass(frozen=True)
class Driver:
    name: str  # its package is adbc-driver-NAME
    uri: Callable[[str], str]  # from what follows :// in data.path
    # A row for each column, in order: its schema, table, name and type; whether the schema is read by default;
    # whether the table can be locked; and the schema of the table of which this one is a partition, or ''.
    catalog: str
    begin: list[str]  # these start a read-only transaction that sees one snapshot
    casts: dict[str, str]  # for a type, SQL that gives the column {0} as Arrow's text, numbers or zoneless times
    other_cast: str
    batch_size: dict[str, str]  # the option that sets it
    lock: str | None = None  # keeps the table {0} from being emptied, which a snapshot does not


_FINITE = "CASE {0} WHEN 'infinity' THEN '9999-12-31' WHEN '-infinity' THEN '0001-01-01' ELSE {0} END"

_POSTGRESQL = Driver(
    name="postgresql",
    uri="postgresql://{}".format,
    catalog="""
        SELECT nspname::text, relname::text, attname::text,
            coalesce(nullif(typbasetype, 0), atttypid)::regtype::text,
            nspname = ANY (current_schemas(false)),
            relkind IN ('r', 'p', 'v') AND has_table_privilege(relation.oid, 'SELECT'),
            coalesce((
                SELECT min(parent_schema.nspname::text) FROM pg_inherits
                JOIN pg_class AS parent ON parent.oid = inhparent
                JOIN pg_namespace AS parent_schema ON parent_schema.oid = parent.relnamespace
                WHERE inhrelid = relation.oid
            ), '')
        FROM pg_class AS relation
        JOIN pg_namespace ON pg_namespace.oid = relnamespace
        JOIN pg_attribute ON attrelid = relation.oid AND attnum > 0 AND NOT attisdropped
        JOIN pg_type ON pg_type.oid = atttypid
        WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname NOT IN ('pg_catalog', 'information_schema')
        ORDER BY nspname, relname, attnum
    """,
    begin=[
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
        "SET LOCAL client_encoding = 'UTF8'",
        # Rows that have not changed then come in the same order, and so find their entry in the cache.
        "SET LOCAL synchronize_seqscans = off",
        "SET LOCAL max_parallel_workers_per_gather = 0",
    ],
    casts={
        **dict.fromkeys(["smallint", "integer", "bigint", "real", "double precision"], "{0}"),
        **dict.fromkeys(["date", "timestamp without time zone"], _FINITE),
        "timestamp with time zone": f"({_FINITE})::timestamp",
    },
    other_cast="{0}::text",
    batch_size={"adbc.postgresql.batch_size_hint_bytes": str(BLOCK_BYTES)},
    lock="LOCK TABLE {0} IN ACCESS SHARE MODE",
)

# Any cell may hold any type, so all come as text.
_SQLITE = Driver(
    name="sqlite",
    uri=lambda path: f"file:{quote(str(Path('/', path.lstrip('/'))))}?mode=ro",
    catalog="""
        SELECT 'main', relation.name, field.name, lower(field.type), 1, 0, ''
        FROM sqlite_master AS relation, pragma_table_xinfo(relation.name) AS field
        WHERE relation.type IN ('table', 'view') AND relation.name NOT GLOB 'sqlite_*'
        ORDER BY relation.name, field.cid
    """,
    begin=["BEGIN"],
    casts={},
    other_cast="CAST({0} AS TEXT)",
    batch_size={"adbc.sqlite.query.batch_rows": str(BLOCK_ROWS)},
)

DRIVERS = {"postgresql": _POSTGRESQL, "postgres": _POSTGRESQL, "sqlite": _SQLITE}
