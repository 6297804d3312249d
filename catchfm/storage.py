"""Files and folders that appear whole or not at all, and the cache of prepared data built on them."""

import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from types import SimpleNamespace
from typing import TYPE_CHECKING

from filelock import FileLock

if TYPE_CHECKING:
    import numpy as np

RUN_MARKER = ".catchfm.json"  # in every folder that a run has claimed
_MANIFEST = ".sizes.json"


def digest(*parts: object) -> str:
    """A short, stable name for plain values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def array_digest(*arrays: "np.ndarray") -> str:
    return digest([hashlib.sha256(array.tobytes()).hexdigest() for array in arrays])


def code_digest(*paths: Path) -> str:
    """Changes with the code in these files and folders, so that a cache key that includes it never outlives a fix."""
    files = sorted(file for path in paths for file in (path, *path.rglob("*")))
    return digest([file.read_text(encoding="utf-8") for file in files if file.suffix in {".py", ".sql", ".yaml"}])


def checksum(file: Path) -> int:
    value = 0
    with file.open("rb") as content:
        while block := content.read(1 << 22):
            value = zlib.crc32(block, value)
    return value


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there. A kill never leaves half a folder under its name."""
    if path.is_dir():
        with _held(partial_path(path)) as partial:
            path.rename(partial)
    else:
        path.unlink(missing_ok=True)


def partial_path(path: Path) -> Path:
    """Where `path` is written until it is whole."""
    return path.with_name(f".{path.name}.partial")


@contextmanager
def atomic(path: Path, *, folder: bool = False) -> Iterator[Path]:
    """Yield a private file or folder to fill, which becomes `path` when the block ends without an error.

    Writers of one path take turns.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    _sweep(path.parent)
    with _held(partial_path(path)) as partial:
        if folder:
            partial.mkdir(mode=0o700)
        else:
            partial.touch(mode=0o600)
        yield partial
        _publish(partial, path)


@contextmanager
def temporary(parent: Path) -> Iterator[Path]:
    """Yield a private folder under `parent`. If this process is killed, the next one to write there deletes it."""
    _sweep(parent)
    with _held(partial_path(parent / token_hex(8))) as folder:
        folder.mkdir(mode=0o700)
        yield folder


def cached(cache: Path, stage: str, key: object, build: Callable[[Path], object]) -> Path:
    """The folder that `build` fills for `key`. Concurrent callers wait for one build, and a damaged one is redone."""
    path = cache / f"{stage}-{digest(key)}"
    _sweep(cache)
    if _is_whole(path):
        return path
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _held(partial_path(path)) as partial:
        if not _is_whole(path):
            _delete(path)
            partial.mkdir(mode=0o700)
            build(partial)
            write_json(partial / _MANIFEST, _sizes(partial))
            _publish(partial, path)
    return path


def write_json(path: Path, value: object) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(value, indent=2, allow_nan=False, default=str) + "\n", encoding="utf-8")


def write_array(path: Path, array: "np.ndarray") -> None:
    """As .npy. Given a real file, numpy misses a failure to write its last few kilobytes."""
    import numpy as np

    with path.open("wb") as file:
        np.save(SimpleNamespace(write=file.write), array)


@contextmanager
def _held(partial: Path, timeout: float = -1) -> Iterator[Path]:
    """Keep other processes from this name, under which nothing lies before the block or after it."""
    lock = partial.with_name(f"{partial.name}.lock")
    with FileLock(lock, timeout, mode=0o600):
        try:
            _delete(partial)
            yield partial
        finally:
            _delete(partial)
            lock.unlink(missing_ok=True)


def _sweep(folder: Path) -> None:
    """Delete what killed processes were writing here. A live one still holds its lock, and is passed over."""
    for lock in folder.glob(".*.partial.lock"):
        with suppress(OSError), _held(lock.with_suffix(""), timeout=0):
            pass


def _publish(partial: Path, path: Path) -> None:
    for file in (partial, *partial.rglob("*")):
        if file.is_file():
            with file.open("r+b") as handle:
                os.fsync(handle.fileno())
    partial.replace(path)


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _sizes(folder: Path) -> dict[str, int]:
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != _MANIFEST)
    return {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}


def _is_whole(folder: Path) -> bool:
    try:
        return json.loads((folder / _MANIFEST).read_bytes()).items() <= _sizes(folder).items()
    except (FileNotFoundError, ValueError):
        return False
