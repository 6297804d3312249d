"""Files and folders that appear whole or not at all, and the cache of prepared data built on them."""

import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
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
    """Delete a file or a folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def partial_path(path: Path) -> Path:
    """Where `path` is written until it is whole."""
    return path.with_name(f".{path.name}.partial")


def publish(path: Path) -> None:
    """Flush the partial copy of `path` to disk and give it its real name."""
    partial = partial_path(path)
    for file in (partial, *partial.rglob("*")):
        if file.is_file():
            with file.open("r+b") as handle:
                os.fsync(handle.fileno())
    partial.replace(path)


@contextmanager
def atomic(path: Path, *, folder: bool = False) -> Iterator[Path]:
    """Yield a private file or folder to fill, which becomes `path` when the block ends without an error."""
    partial = partial_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    remove(partial)
    if folder:
        partial.mkdir(mode=0o700)
    else:
        partial.touch(mode=0o600)
    try:
        yield partial
        publish(path)
    finally:
        remove(partial)


def cached(cache: Path, stage: str, key: object, build: Callable[[Path], object]) -> Path:
    """The folder that `build` fills for `key`. Concurrent callers wait for one build, and a damaged one is redone."""
    path = cache / f"{stage}-{digest(key)}"
    if _is_whole(path):
        return path
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(cache / f".{path.name}.lock", mode=0o600):
        if not _is_whole(path):
            remove(path)
            with atomic(path, folder=True) as partial:
                build(partial)
                write_json(partial / _MANIFEST, _sizes(partial))
    return path


def write_json(path: Path, value: object) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(value, indent=2, allow_nan=False, default=str) + "\n", encoding="utf-8")


def _sizes(folder: Path) -> dict[str, int]:
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != _MANIFEST)
    return {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}


def _is_whole(folder: Path) -> bool:
    try:
        return json.loads((folder / _MANIFEST).read_bytes()).items() <= _sizes(folder).items()
    except (FileNotFoundError, ValueError):
        return False
