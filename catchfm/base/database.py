"""The one way to open DuckDB."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from catchfm.base import storage, threads


@contextmanager
def connect(scratch: Path, memory_gb: float, *, confined: bool = False) -> Iterator[duckdb.DuckDBPyConnection]:
    """A connection that downloads nothing and spills only to a private folder under `scratch`.

    One that is `confined`, for SQL that others wrote, opens no file outside `scratch` and loads no extension.
    """
    with storage.temporary(scratch) as spill:
        settings: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": f"{memory_gb}GB",
            "temp_directory": str(spill),
        }
        if most := threads.limit():
            settings["threads"] = most
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET enable_progress_bar = false")
            if confined:
                inside = str(scratch.resolve())
                connection.execute("SET allowed_directories = ?", [[inside, glob.escape(inside)]])
                connection.execute("SET enable_external_access = false")
            yield connection
