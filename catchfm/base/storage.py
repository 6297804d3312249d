"""Files and folders that appear whole or not at all, and turns at making them."""

import errno
import json
import os
import platform
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from secrets import token_hex
from types import SimpleNamespace
from typing import TYPE_CHECKING

from filelock import SoftFileLease

from catchfm.base.digests import digest
from catchfm.errors import UserError

if TYPE_CHECKING:
    import numpy as np

RUN_MARKER = ".catchfm.json"  # in every folder that a run has claimed
MANIFEST = ".sizes.json"  # in every entry
USES = ".uses"  # in an entry, a folder with a mark for each process and each run that uses it
_SOURCE = ".source"  # in an entry, the records that it was made from
_OWNER = re.compile(r"\..*\.(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9})-[0-9a-f]{8}\.partial", re.DOTALL)
ABANDONED_AFTER_SECONDS = 7 * 24 * 3600  # with no write, where the owner cannot be asked
LEASE_SECONDS = 30  # a lock that is not renewed for this long belongs to a dead process
_LEFTOVER = re.compile(
    r"(\.|~\$|__MACOSX|_started_|_committed_).*|.*(_\$folder\$|\._COPYING_)"
    r"|_(temporary|SUCCESS|logs|metadata|common_metadata|spark_metadata|impala_insert_staging)"
)


def is_leftover(name: str) -> bool:
    """Whether a file or folder is hidden, or is the bookkeeping of Spark, Hadoop, macOS or Office."""
    return bool(_LEFTOVER.fullmatch(name))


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


def seal(folder: Path, source: str = "") -> None:
    """Record the sizes of the folder's files, by which `is_whole` knows them, and which records they come from."""
    (folder / _SOURCE).write_bytes(os.fsencode(source))
    write_json(folder / MANIFEST, sizes(folder))


def source_of(entry: Path) -> str:
    return (entry / _SOURCE).read_text("utf-8", "replace") if (entry / _SOURCE).exists() else ""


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
    partial = path.with_name(f".{path.name[:40]}.{host()}-{os.getpid()}-{token_hex(4)}.partial")
    try:
        yield partial
    finally:
        _delete(partial)


def host() -> str:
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
    if owner["host"] == host() and is_dead(int(owner["pid"])):
        return True
    oldest_live = time.time() - ABANDONED_AFTER_SECONDS
    return all(path.stat().st_mtime < oldest_live for path in chain([partial], partial.rglob("*")))


def is_dead(pid: int) -> bool:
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
