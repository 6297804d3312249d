"""How many threads a job may use. A Dask worker runs one job on each of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_limit = ContextVar[int | None]("threads", default=None)


def limit() -> int | None:
    """None leaves it to each library."""
    return _limit.get()


@contextmanager
def only_one() -> Iterator[None]:
    earlier = _limit.set(1)
    try:
        yield
    finally:
        _limit.reset(earlier)
