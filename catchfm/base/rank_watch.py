"""Ends all the ranks of a command when one is killed, as the others would wait for it in vain."""

import os
import re
import sys
import time
from collections.abc import Iterable
from functools import cache
from subprocess import Popen
from threading import Lock, Thread
from typing import NoReturn

from catchfm.base.ranks import FIRST_RANK, detect_launch

LOST_RANK = (
    "One of this command's processes ended early, perhaps killed for lack of memory: run the same command to go on."
)

_PARENT = "CATCHFM_PARENT"  # in the environment, which the ranks that Lightning starts inherit
_PARENT_AT_START = os.getppid()
_POLL_SECONDS = 0.5
_LOST_CONNECTION = re.compile("Connection (closed|reset) by peer|Connection was likely closed|Broken pipe")
_ending = Lock()


@cache
def watch_parent() -> None:
    """Call it before any rank is started. This process then exits if the one that started it as a rank is gone."""
    if detect_launch():
        Thread(target=_exit_without, args=(_PARENT_AT_START,), daemon=True).start()
    elif os.environ.get("LOCAL_RANK", "0") == "0":
        os.environ[_PARENT] = str(os.getpid())
    elif _PARENT in os.environ:
        Thread(target=_exit_without, args=(int(os.environ[_PARENT]),), daemon=True).start()


def watch_children(ranks: Iterable[Popen]) -> None:
    for rank in ranks:
        Thread(target=_exit_if_killed, args=(rank,), daemon=True).start()


def is_lost_rank(error: BaseException) -> bool:
    """By its text, as torch raises a plain RuntimeError."""
    is_rank = "LOCAL_RANK" in os.environ or detect_launch() is not None
    return is_rank and isinstance(error, RuntimeError) and bool(_LOST_CONNECTION.search(str(error)))


def exit_for_lost_rank() -> NoReturn:
    """At once, since the main thread may be waiting in a collective. Files appear whole or not at all."""
    with _ending:
        if FIRST_RANK:
            from catchfm.base.progress import console

            console.show_cursor()
            print(f"\nError: {LOST_RANK}", file=sys.__stderr__, flush=True)  # a progress bar may hold the line
        os._exit(1)


def _exit_without(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    os._exit(1)


def _exit_if_killed(rank: Popen) -> None:
    """A rank that fails by itself has said why."""
    if rank.wait() < 0:
        exit_for_lost_rank()
