"""The one way to open DuckDB."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb


@contextmanager
def connect(scratch: Path, memory_gb: float) -> Iterator[duckdb.DuckDBPyConnection]:
    """A connection that downloads nothing and spills only to a private folder under `scratch`."""
    with TemporaryDirectory(dir=scratch, prefix=".spill-") as spill:
        settings: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": f"{memory_gb}GB",
            "temp_directory": spill,
        }
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET enable_progress_bar = false")
            yield connection
