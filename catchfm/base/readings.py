"""Within one command a database is read once, so that all its steps and processes see the same records."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

_VARIABLE = "CATCHFM_READINGS"  # in the environment, which the ranks that Lightning starts inherit


@contextmanager
def one_reading() -> Iterator[None]:
    """Around a command, or a call of the API. The next one reads the database again."""
    if _VARIABLE in os.environ:
        yield
        return
    os.environ[_VARIABLE] = "{}"
    try:
        yield
    finally:
        os.environ.pop(_VARIABLE, None)


def read_once(key: str, read: Callable[[], Path]) -> Path:
    """The folder that `read` gave for this key earlier in the command, or else gives now."""
    with one_reading():
        folders = json.loads(os.environ[_VARIABLE])
        if key not in folders:
            folders[key] = str(read())
            os.environ[_VARIABLE] = json.dumps(folders)
        return Path(folders[key])
