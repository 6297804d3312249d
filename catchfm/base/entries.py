"""The cache's entries: each is built once for its key, and knows who uses it."""

import atexit
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from catchfm.base import storage
from catchfm.base.digests import digest

ENTRY = re.compile(r"[a-z]+-[0-9a-f]{16}")  # the name of a folder in the cache
_ENTRIES = ".cache-entries"  # in a run's folder, the names of those that it uses
_runs: list[Path] = []  # the folders that this process is working on


def entry_name(stage: str, key: object) -> str:
    return f"{stage}-{digest(key)}"


def cached(cache: Path, stage: str, key: object, build: Callable[[Path], object], source: str = "") -> Path:
    """The folder that `build` fills for `key`. One process builds it while others wait. A damaged one is redone.

    `source` tells people which records it holds. By default it is that of the entry which the key names.
    """
    path = cache / entry_name(stage, key)
    storage.sweep(cache)
    if path.exists():
        with suppress(OSError), storage.taking_turns(path):  # a cache that cannot be written to can still be read
            mark_use(path)
    if storage.is_whole(path):
        return path
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    with storage.taking_turns(path):
        if path.exists() and not storage.is_whole(path):
            storage.remove(path)
        if not path.exists():
            with suppress(FileExistsError), storage.atomic(path, folder=True) as partial:
                build(partial)
                storage.seal(partial, source or source_in(cache, key))
        mark_use(path)
    return path


def source_in(cache: Path, key: object) -> str:
    """That of the first entry which the key names."""
    return next((storage.source_of(cache / name) for name in ENTRY.findall(str(key))), "")


@contextmanager
def used_by(run: Path, *, afresh: bool) -> Iterator[None]:
    """The entries that are opened in the block are kept for as long as that folder is."""
    if afresh:
        (run / _ENTRIES).unlink(missing_ok=True)
    _runs.append(run.resolve())
    try:
        yield
    finally:
        _runs.remove(run.resolve())


def entries_of(run: Path) -> list[str]:
    return (run / _ENTRIES).read_text("utf-8").split() if (run / _ENTRIES).exists() else []


def may_be_running(mark: Path) -> bool:
    """Whether the process that left this mark is alive or, where it cannot be asked, was so lately."""
    _, host, pid = mark.name.split("-")
    if host == storage.host() and os.name == "posix":
        return not storage.is_dead(int(pid))
    return mark.stat().st_mtime > time.time() - storage.ABANDONED_AFTER_SECONDS


def mark_use(entry: Path, *, by_runs: bool = True) -> None:
    """Keep the entry from being pruned while this process lives, and while its runs' folders are there."""
    if not (entry / storage.MANIFEST).exists():
        return
    uses = entry / storage.USES
    uses.mkdir(mode=0o700, exist_ok=True)
    own = uses.resolve() / f"process-{storage.host()}-{os.getpid()}"
    if not own.exists():
        atexit.register(_unmark, own)
    own.touch(mode=0o600)
    os.utime(uses)
    if not by_runs:
        return
    for run in _runs:
        if not (mark := uses / f"run-{digest(run)}").exists():
            with storage.atomic(mark) as partial:
                partial.write_bytes(os.fsencode(run))
        if entry.name not in (names := entries_of(run)):
            with storage.atomic(run / _ENTRIES) as partial:
                partial.write_text("\n".join(sorted([*names, entry.name])), "utf-8")


def _unmark(mark: Path) -> None:
    with suppress(OSError):
        mark.unlink()
