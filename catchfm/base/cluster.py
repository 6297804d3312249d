"""Runs jobs on a Dask cluster. Jobs, results and errors pass through files, so Dask sees no patient's row."""

import logging
import pickle
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from catchfm.base import digests, storage, threads
from catchfm.base.progress import console
from catchfm.errors import FULL_DISK, Interrupted, UserError, is_full_disk

if TYPE_CHECKING:
    from distributed import Client

_CONNECT_SECONDS = 10
_RESUME = "run the command again, which keeps the finished partitions"
_UNSEEN = "A Dask worker cannot see {}: put data.cache, the records and out at the same paths on every machine."
_OTHER_CODE = "A Dask worker has another version of catchfm: install the same one on every machine."


def run_on_workers(
    scheduler: str,
    job: Callable[..., None],
    arguments: Sequence[tuple[Any, ...]],
    scratch: Path,
    advance: Callable[[float], None],
) -> None:
    """Call `job` with each of the arguments. Dask gives the job of a worker that dies to another."""
    with storage.temporary(scratch.absolute()) as folder, _connected(scheduler) as client:
        from distributed import as_completed

        _dump(job, folder / "job")
        files = [folder / str(number) for number in range(len(arguments))]
        for file, each in zip(files, arguments, strict=True):
            _dump(each, file)
        tasks = client.map(_run_job, list(map(str, files)), code=_own_code(), key="catchfm", pure=False)
        file_of = dict(zip(tasks, files, strict=True))
        for task in as_completed(tasks, loop=client.loop):
            if refusal := task.result():
                raise Interrupted(refusal)
            if (failure := file_of[task].with_suffix(".error")).exists():
                raise pickle.loads(failure.read_bytes())
            advance(1)


@contextmanager
def _connected(scheduler: str) -> Iterator["Client"]:
    try:
        from distributed import Client, KilledWorker
        from distributed.utils import silence_logging_cmgr
    except ImportError:
        raise UserError("data.scheduler needs Dask: install catchfm with the extra [dask].") from None
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError):
        raise Interrupted(f"No Dask scheduler answers at data.scheduler={scheduler}: check the address.") from None
    with silence_logging_cmgr(logging.CRITICAL), client:  # it logs tracebacks for what is said here in a sentence
        if not client.nthreads():
            console.print(f"Waiting for a worker to join {scheduler}.")
        try:
            yield client
        except KilledWorker:
            raise Interrupted(
                f"Several Dask workers died on one partition: give them catchfm and more memory, and {_RESUME}."
            ) from None
        except CancelledError:
            raise Interrupted(f"The connection to the Dask scheduler was lost: {_RESUME}.") from None


def _run_job(name: str, code: str) -> str | None:
    """On a worker. Returns why it cannot do the job, if so. Dask would log an error, and any value in its text."""
    file = Path(name)
    if not file.exists():
        return _UNSEEN.format(file.parents[2])
    if code != _own_code():
        return _OTHER_CODE
    console.quiet = True
    try:
        with threads.only_one():
            job, arguments = (pickle.loads(each.read_bytes()) for each in (file.with_name("job"), file))
            job(*arguments)
    except Exception as error:
        if file.exists():  # or else the command has ended
            _dump(_portable(error), file.with_suffix(".error"))
    return None


def _portable(error: Exception) -> Exception:
    """An error that can be raised in the command's own process."""
    if is_full_disk(error):
        return Interrupted(FULL_DISK)
    if isinstance(error, UserError | OSError):
        return error
    return RuntimeError("A job failed on a Dask worker.\n" + "".join(traceback.format_exception(error)))


@cache
def _own_code() -> str:
    return digests.code_digest(*(Path(__file__).parents[1] / name for name in ("base", "sources", "cohort", "data")))


class _Pickler(pickle.Pickler):
    """A worker has another working folder."""

    def reducer_override(self, value: Any) -> Any:
        return (Path, (str(value.absolute()),)) if isinstance(value, Path) else NotImplemented


def _dump(value: object, file: Path) -> None:
    with file.open("wb") as content:
        _Pickler(content, pickle.HIGHEST_PROTOCOL).dump(value)
