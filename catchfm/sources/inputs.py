"""Finds the local files that a source reads."""

import os
from pathlib import Path

from catchfm.base import recipes, storage, urls
from catchfm.errors import UserError
from catchfm.sources.config import DataConfig


def source_kind(data: DataConfig) -> str:
    """The name of a shipped source, or `recipe` for a user's own."""
    file = recipes.locate("source", data.source)
    return file.stem if file in recipes.shipped("source").values() else "recipe"


def input_files(data: DataConfig) -> list[Path]:
    """The files at data.path, without those of data.people."""
    people = {file.resolve() for file in people_files(data)}
    if source_kind(data) == "simulated":
        if data.path:
            raise UserError("data.path is set but data.source is simulated: name the source, as in data.source=meds.")
        return []
    if not data.path:
        raise UserError(f"data.source={data.source} needs data.path, the folder or file that holds the records.")
    if data.is_database and source_kind(data) == "meds":
        raise UserError("data.source=meds reads files: for a table of events in a database, set data.source=table.")
    return [file for file in _files_at(data, "path") if file.resolve() not in people]


def people_files(data: DataConfig) -> list[Path]:
    if data.people and source_kind(data) in ("simulated", "meds"):
        raise UserError(f"data.people is for tables and recipes, and data.source is {data.source}: leave it out.")
    if data.is_database and data.people_table:
        return []
    if urls.scheme(data.people) not in (None, "s3"):
        raise UserError("data.people must be a file or a folder, or table://NAME where data.path is a database.")
    return _files_at(data, "people") if data.people else []


def _files_at(data: DataConfig, key: str) -> list[Path]:
    """Every local file at that key's path, but for other programs' leftovers and for catchfm's own output."""
    if urls.scheme(getattr(data, key)):
        return []
    root = Path(getattr(data, key)).expanduser()
    cache = data.cache_folder.resolve()
    if not root.exists():
        advice = f" For a table of the database, write table://{root}." if data.is_database else ""
        raise UserError(f"data.{key} {root} does not exist.{advice}")
    files = [root] if root.is_file() else []
    for parent, folders, names in os.walk(root, followlinks=True, onerror=_unreadable if root.is_dir() else None):
        below = [Path(parent, name) for name in folders if not storage.is_leftover(name)]
        folders[:] = [path.name for path in below if path.resolve() != cache and not _is_output(path)]
        files += [Path(parent, name) for name in names if not storage.is_leftover(name)]
    # A file that two links lead to is read once.
    return sorted({file.resolve(): file for file in sorted(files, reverse=True)}.values())


def _is_output(folder: Path) -> bool:
    return (folder / "metadata" / "catchfm.json").exists() or (folder / storage.RUN_MARKER).exists()


def _unreadable(error: OSError) -> None:
    raise UserError(f"The folder {error.filename} cannot be read ({error.strerror}): check its permissions.")
