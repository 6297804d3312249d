"""Files and folders that appear whole or not at all, and the cache of prepared data built on them."""

import atexit
import errno
import functools
import hashlib
import json
import os
import platform
import re
import shutil
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from secrets import token_hex
from types import SimpleNamespace
from typing import TYPE_CHECKING

from filelock import SoftFileLease

from catchfm.errors import UserError

if TYPE_CHECKING:
    import numpy as np

RUN_MARKER = ".catchfm.json"  # in every folder that a run has claimed
ENTRY = re.compile(r"[a-z]+-[0-9a-f]{16}")  # the name of a folder in the cache
MANIFEST = ".sizes.json"  # in every entry
USES = ".uses"  # in an entry, a folder with a mark for each process and each run that uses it
_SOURCE = ".source"  # in an entry, the records that it was made from
_ENTRIES = ".cache-entries"  # in a run's folder, the names of those that it uses
_OWNER = re.compile(r"\..*\.(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9})-[0-9a-f]{8}\.partial", re.DOTALL)
_ABANDONED_AFTER_SECONDS = 7 * 24 * 3600  # with no write, where the owner cannot be asked
LEASE_SECONDS = 30  # a lock that is not renewed for this long belongs to a dead process
_PIECE_BYTES = 1 << 25  # hashed by one thread
_BLOCK_BYTES = 1 << 18
_LEFTOVER = re.compile(
    r"(\.|~\$|__MACOSX|_started_|_committed_).*|.*(_\$folder\$|\._COPYING_)"
    r"|_(temporary|SUCCESS|logs|metadata|common_metadata|spark_metadata|impala_insert_staging)"
)
# Python's docstrings, other strings and comments. Its own parser is slow, and each version gives another tree.
_PYTHON = re.compile(
    r'''(?:\A|(?<=:\n)) *""".*?"""|(""".*?"""|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')|#[^\n]*''', re.DOTALL
)
_YAML_COMMENT = re.compile(r"(^ *|  )# .*", re.MULTILINE)

_runs: list[Path] = []  # the folders that this process is working on


def digest(*parts: object) -> str:
    """A short, stable name for plain values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def array_digest(*arrays: "np.ndarray") -> str:
    return digest([hashlib.sha256(array.tobytes()).hexdigest() for array in arrays])


def code_digest(*paths: Path) -> str:
    """Changes with the code and recipes at these paths, so that a cache never outlives a fix. Comments do not count."""
    files = sorted(file for path in paths for file in (path, *path.rglob("*")) if file.suffix in (".py", ".yaml"))
    return digest([_without_comments(file.read_text("utf-8"), file.suffix) for file in files])


@functools.cache
def _without_comments(text: str, suffix: str) -> str:
    code = _PYTHON.sub(r"\1", text) if suffix == ".py" else _YAML_COMMENT.sub("", text)
    return digest([line.rstrip() for line in code.splitlines() if line.strip()])


def content_digest(root: Path, files: Iterable[Path]) -> str:
    """Of every byte of the files, and of their names below `root`, which is their folder or the one file itself."""
    base = root if root.is_dir() else root.parent
    # What cannot be read cannot be an input: a stage that needs it says so.
    readable = [file for file in files if file.is_file() and os.access(file, os.R_OK)]
    pieces = [(file, start) for file in readable for start in range(0, file.stat().st_size + 1, _PIECE_BYTES)]
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as threads:
        hashes = list(threads.map(_hash_piece, pieces))
    return digest([file.relative_to(base).as_posix() for file, _ in pieces], hashes)


def _hash_piece(piece: tuple[Path, int]) -> str:
    # Not a CRC, which is blind to any change in an uncompressed gzip or other file that ends in its own CRC.
    file, start = piece
    hashed = hashlib.sha256()
    with file.open("rb") as content:
        content.seek(start)
        while content.tell() < start + _PIECE_BYTES and (block := content.read(_BLOCK_BYTES)):
            hashed.update(block)
    return hashed.hexdigest()


def stamps(files: Iterable[Path]) -> list[tuple[int, int]]:
    """These change with any write to a file, even one that puts its size and time back."""
    return [(stat.st_ino, stat.st_ctime_ns) for stat in map(Path.stat, files)]


def is_leftover(name: str) -> bool:
    """Whether a file or folder is hidden, or is the bookkeeping of Spark, Hadoop, macOS or Office."""
    return bool(_LEFTOVER.fullmatch(name))


def checksum(file: Path) -> int:
    value = 0
    with file.open("rb") as content:
        while block := content.read(1 << 22):
            value = zlib.crc32(block, value)
    return value


def require_new_folder(path: Path, key: str) -> None:
    """`key` is what the user gave it as."""
    if path.is_file() or (path.is_dir() and any(path.iterdir())):
        raise UserError(f"{path} exists and is not an empty folder: remove it, or set {key} to another folder.")


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there. A kill never leaves half a folder under its name."""
    if path.is_dir():
        with _partial(path) as partial, suppress(FileNotFoundError):
            path.rename(partial)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def atomic(path: Path, *, folder: bool = False) -> Iterator[Path]:
    """Yield a private file or folder to fill, which becomes `path` when the block ends without an error.

    Of several writers, the last replaces a file, and the first keeps a folder: the others get `FileExistsError`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    sweep(path.parent)
    with _partial(path) as partial:
        if folder:
            partial.mkdir(mode=0o700)
        else:
            partial.touch(mode=0o600)
        yield partial
        _publish(partial, path)


@contextmanager
def temporary(parent: Path) -> Iterator[Path]:
    """Yield a private folder under `parent`. If this process is killed, a later one that writes there deletes it."""
    parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    sweep(parent)
    with _partial(parent / "scratch") as folder:
        folder.mkdir(mode=0o700)
        yield folder


def entry_name(stage: str, key: object) -> str:
    return f"{stage}-{digest(key)}"


def cached(cache: Path, stage: str, key: object, build: Callable[[Path], object], source: str = "") -> Path:
    """The folder that `build` fills for `key`. One process builds it while others wait. A damaged one is redone.

    `source` tells people which records it holds. By default it is that of the entry which the key names.
    """
    path = cache / entry_name(stage, key)
    sweep(cache)
    if path.exists():
        with suppress(OSError), taking_turns(path):  # a cache that cannot be written to can still be read
            mark_use(path)
    if is_whole(path):
        return path
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    with taking_turns(path):
        if path.exists() and not is_whole(path):
            remove(path)
        if not path.exists():
            with suppress(FileExistsError), atomic(path, folder=True) as partial:
                build(partial)
                seal(partial, source or source_in(cache, key))
        mark_use(path)
    return path


def seal(folder: Path, source: str = "") -> None:
    """Record the sizes of the folder's files, by which `is_whole` knows them, and which records they come from."""
    (folder / _SOURCE).write_bytes(os.fsencode(source))
    write_json(folder / MANIFEST, sizes(folder))


def source_in(cache: Path, key: object) -> str:
    """That of the first entry which the key names."""
    return next((source_of(cache / name) for name in ENTRY.findall(str(key))), "")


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


def source_of(entry: Path) -> str:
    return (entry / _SOURCE).read_text("utf-8", "replace") if (entry / _SOURCE).exists() else ""


def may_be_running(mark: Path) -> bool:
    """Whether the process that left this mark is alive or, where it cannot be asked, was so lately."""
    _, host, pid = mark.name.split("-")
    if host == _host() and os.name == "posix":
        return not _is_dead(int(pid))
    return mark.stat().st_mtime > time.time() - _ABANDONED_AFTER_SECONDS


def mark_use(entry: Path, *, by_runs: bool = True) -> None:
    """Keep the entry from being pruned while this process lives, and while its runs' folders are there."""
    if not (entry / MANIFEST).exists():
        return
    uses = entry / USES
    uses.mkdir(mode=0o700, exist_ok=True)
    own = uses.resolve() / f"process-{_host()}-{os.getpid()}"
    if not own.exists():
        atexit.register(_unmark, own)
    own.touch(mode=0o600)
    os.utime(uses)
    if not by_runs:
        return
    for run in _runs:
        if not (mark := uses / f"run-{digest(run)}").exists():
            with atomic(mark) as partial:
                partial.write_bytes(os.fsencode(run))
        if entry.name not in (names := entries_of(run)):
            with atomic(run / _ENTRIES) as partial:
                partial.write_text("\n".join(sorted([*names, entry.name])), "utf-8")


def _unmark(mark: Path) -> None:
    with suppress(OSError):
        mark.unlink()


@contextmanager
def taking_turns(path: Path, timeout: float = -1) -> Iterator[None]:
    """Wait for others who are making `path`."""

    def require_room() -> bool:
        """A dead process's lock cannot be taken over on a full disk, and the wait would never end."""
        with _partial(path) as probe:
            probe.write_bytes(bytes(1024))
        return False

    lease = _lease(path.with_name(f".{path.name}.partial.lock"), timeout)
    with lease.acquire(poll_interval=0.2, cancel_check=require_room):
        yield


def write_json(path: Path, value: object) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(value, indent=2, allow_nan=False, default=str) + "\n", encoding="utf-8")


def write_array(path: Path, array: "np.ndarray") -> None:
    """As .npy. Given a real file, numpy misses a failure to write its last few kilobytes."""
    import numpy as np

    with path.open("wb") as file:
        np.save(SimpleNamespace(write=file.write), array)


def _lease(file: Path, timeout: float) -> SoftFileLease:
    """A file that one process creates and keeps renewing. Unlike flock, that holds between the nodes of a cluster."""
    return SoftFileLease(file, timeout=timeout, mode=0o600, lease_duration=LEASE_SECONDS)


@contextmanager
def _partial(path: Path) -> Iterator[Path]:
    """A name beside `path` that no other writer has. It says whose it is, and nothing lies under it after the block."""
    partial = path.with_name(f".{path.name[:40]}.{_host()}-{os.getpid()}-{token_hex(4)}.partial")
    try:
        yield partial
    finally:
        _delete(partial)


def _host() -> str:
    """Shared by the processes that can see each other's IDs. Containers may have one host name and not do so."""
    return digest(platform.node(), Path("/proc/self/ns/pid").resolve().name)[:8]


def sweep(folder: Path) -> None:
    """Delete what killed processes were writing here."""
    for partial in folder.glob(".*.partial"):
        with suppress(OSError):
            if _is_abandoned(partial):
                remove(partial)
    for lock in folder.glob(".*.partial.lock"):
        with suppress(OSError), _lease(lock, timeout=0):
            pass


def _is_abandoned(partial: Path) -> bool:
    owner = _OWNER.fullmatch(partial.name)
    if not owner:
        return False
    if owner["host"] == _host() and _is_dead(int(owner["pid"])):
        return True
    oldest_live = time.time() - _ABANDONED_AFTER_SECONDS
    return all(path.stat().st_mtime < oldest_live for path in chain([partial], partial.rglob("*")))


def _is_dead(pid: int) -> bool:
    if os.name != "posix":
        return False  # on Windows, signal 0 is Ctrl-C
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _publish(partial: Path, path: Path) -> None:
    for file in (partial, *partial.rglob("*")):
        if file.is_file():
            with file.open("r+b") as handle:
                os.fsync(handle.fileno())
    try:
        partial.replace(path)
    except OSError as error:
        if error.errno == errno.ENOTEMPTY:
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path)) from None
        raise


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def sizes(folder: Path) -> dict[str, int]:
    files = (
        file for file in folder.rglob("*") if file.name != MANIFEST and file.parent.name != USES and file.is_file()
    )
    return {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}


def is_whole(folder: Path) -> bool:
    try:
        return json.loads((folder / MANIFEST).read_bytes()).items() <= sizes(folder).items()
    except (FileNotFoundError, ValueError):
        return False
