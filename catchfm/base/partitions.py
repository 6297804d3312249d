"""Work in partitions. Each job fills a folder that appears when it is whole, so a rerun skips the finished ones."""

import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from threading import Event
from typing import Any, Generic, TypeVar

from catchfm.base import digests, entries, storage
from catchfm.base.progress import progress
from catchfm.errors import Interrupted, UserError

Item = TypeVar("Item")
Result = TypeVar("Result")

UNFINISHED = "unfinished"  # the stage of such an entry in the cache
_CREATED = ".created"
_IDENTITY = ".identity"

_cancelled = ContextVar[Event | None]("cancelled", default=None)


@dataclass(frozen=True)
class Part(Generic[Result]):
    """A finished job."""

    folder: Path
    result_file: Path  # written before the folder appears

    @property
    def is_finished(self) -> bool:
        return storage.is_whole(self.folder) and self.result_file.exists()

    def result(self) -> Result:
        """What the job returned. It stays on disk until then, as there may be thousands."""
        return pickle.loads(self.result_file.read_bytes())


@dataclass(frozen=True)
class Work:
    """Jobs run in this process, or on the workers of a Dask scheduler. A rerun must call `map` in the same order."""

    folder: Path
    scheduler: str | None = None
    _stages: Iterator[int] = field(default_factory=count)

    @property
    def files(self) -> Path:
        """The jobs' folders lie below this, and no pickle does, so that a recipe's SQL may be let in."""
        return self.folder / "files"

    def map(
        self, label: str, job: Callable[[Item, Path], Result], items: Sequence[Item], threads: int = 1
    ) -> list[Part[Result]]:
        """Call `job(item, folder)` for each item. The folder is then renamed, so a result must hold no path in it."""
        if not items:
            return []
        stage = next(self._stages)
        names = [f"{stage}-{number}" for number in range(len(items))]
        parts: list[Part[Result]] = [Part(self.files / name, self.folder / f"{name}.pickle") for name in names]
        left = [(item, part) for item, part in zip(items, parts, strict=True) if not part.is_finished]
        with progress(label, len(items)) as advance:
            advance(len(items) - len(left))
            if self.scheduler and left:
                from catchfm.base.cluster import run_on_workers

                run_on_workers(self.scheduler, partial(_finish, job), left, self.folder, advance)
            else:
                _run_here(partial(_finish, job), left, threads, advance)
        return parts


@contextmanager
def resumable(folder: Path, key: object, scheduler: str | None, source: str = "") -> Iterator[Work]:
    """Work that outlasts a crash, for as long as the key is the same. Only one process may be at it."""
    if not _is_own(folder, key):
        storage.remove(folder)
        folder.mkdir(mode=0o700)
        (folder / _CREATED).touch()
        (folder / _IDENTITY).write_text(_identity(folder, key))
        storage.seal(folder, source)
    entries.mark_use(folder, by_runs=False)
    try:
        yield Work(folder, scheduler)
    except BaseException as error:
        is_refused = isinstance(error, UserError) and not isinstance(error, Interrupted)
        if is_refused or not any(folder.glob("*.pickle")):
            storage.remove(folder)
        raise
    storage.remove(folder)


def unfinished(cache: Path, key: object, scheduler: str | None) -> AbstractContextManager[Work]:
    """The work towards the cache's entry of that key. `catchfm cache` shows it, and can prune it."""
    return resumable(cache / entries.entry_name(UNFINISHED, key), key, scheduler, entries.source_in(cache, key))


@contextmanager
def temporary_work(cache: Path, scheduler: str | None) -> Iterator[Work]:
    with storage.temporary(cache) as folder:
        yield Work(folder, scheduler)


def stop_if_cancelled() -> None:
    """For a long job on a thread, which another's error or Ctrl-C does not reach."""
    if (cancelled := _cancelled.get()) and cancelled.is_set():
        raise CancelledError


def _is_own(folder: Path, key: object) -> bool:
    """Results are pickles, so a folder that was copied here, or is another user's, is never read."""
    try:
        return (folder / _IDENTITY).read_text() == _identity(folder, key) and folder.stat().st_uid == os.getuid()
    except (OSError, ValueError):
        return False


def _identity(folder: Path, key: object) -> str:
    return digests.digest(key, digests.stamps([folder / _CREATED]))


def _finish(job: Callable[[Any, Path], object], item: object, part: Part[Any]) -> None:
    if part.is_finished:  # by a worker that died before it could say so
        return
    storage.remove(part.folder)
    with suppress(FileExistsError), storage.atomic(part.folder, folder=True) as filling:
        result = job(item, filling)
        storage.seal(filling)
        with storage.atomic(part.result_file) as file:
            file.write_bytes(pickle.dumps(result, pickle.HIGHEST_PROTOCOL))


def _run_here(
    job: Callable[..., None], arguments: Sequence[tuple[Any, ...]], threads: int, advance: Callable[[float], None]
) -> None:
    if min(threads, len(arguments)) < 2:
        for each in arguments:
            job(*each)
            advance(1)
        return
    cancelled = Event()
    pool = ThreadPoolExecutor(threads, initializer=_cancelled.set, initargs=(cancelled,))
    try:
        for future in [pool.submit(job, *each) for each in arguments]:
            future.result()
            advance(1)
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


def grouped(sizes: Sequence[int], limit: int) -> list[range]:
    """Runs of positions, each ending as soon as its sizes add up to the limit: [3, 3, 9, 1] and 5 give 0-1, 2 and 3."""
    groups = []
    first = total = 0
    for position, size in enumerate(sizes, 1):
        total += size
        if total >= limit or position == len(sizes):
            groups.append(range(first, position))
            first = position
            total = 0
    return groups
