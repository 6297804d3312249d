"""What the cache holds, who uses it, and the deletion of the rest."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from filelock import Timeout

from catchfm.base import entries, storage
from catchfm.base.progress import console


@dataclass(frozen=True)
class Entry:
    path: Path
    source: str
    size: int  # bytes
    last_use: datetime
    runs: list[Path]
    is_open: bool  # in a process that may still be running

    @property
    def is_unused(self) -> bool:
        return not (self.runs or self.is_open)


def held(cache: Path) -> list[Entry]:
    """Those that catchfm made and that this user may read, the least recently used first."""
    found = []
    for path in cache.glob("*-*"):
        with suppress(OSError):  # deleted meanwhile, or another user's
            if entries.ENTRY.fullmatch(path.name) and not path.is_symlink() and (path / storage.MANIFEST).is_file():
                found.append(_entry(path))
    return sorted(found, key=lambda entry: (entry.last_use, entry.path))


def prune(cache: Path) -> list[Entry]:
    """Delete the unused entries, and return them. What killed processes were writing goes too."""
    storage.sweep(cache)
    deleted = []
    for entry in held(cache):
        # A process marks an entry under this lock before it opens it.
        with suppress(Timeout, FileNotFoundError), storage.taking_turns(entry.path, timeout=0):
            if _entry(entry.path).is_unused:
                storage.remove(entry.path)
                deleted.append(entry)
    return deleted


def mention_unused(cache: Path) -> None:
    if unused := [entry for entry in held(cache) if entry.is_unused]:
        console.print(
            f"{cache} holds {amount(unused)} that no run uses. See them with: catchfm cache data.cache={cache}"
        )


def amount(some: list[Entry]) -> str:
    return f"{len(some):,} {'entry' if len(some) == 1 else 'entries'} ({megabytes(sum(each.size for each in some))})"


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def _entry(path: Path) -> Entry:
    uses = path / storage.USES
    last_touched = uses if uses.exists() else path / storage.MANIFEST
    return Entry(
        path,
        storage.source_of(path),
        sum(file.stat().st_size for file in path.rglob("*") if file.is_file() and file.parent != uses),
        datetime.fromtimestamp(last_touched.stat().st_mtime),
        sorted(_runs(path)),
        any(map(entries.may_be_running, uses.glob("process-*"))),
    )


def _runs(entry: Path) -> Iterator[Path]:
    """The folders that once used it, and whose own record still says so."""
    for mark in (entry / storage.USES).glob("run-*"):
        run = Path(os.fsdecode(mark.read_bytes()))
        try:
            is_user = entry.name in entries.entries_of(run)
        except PermissionError:
            is_user = True
        if is_user:
            yield run
