"""The one exception that a user's mistake raises."""

import errno
import os
from collections.abc import Iterable
from difflib import get_close_matches

FULL_DISK = "The disk is full. Free some space, or put data.cache or out on a larger one, and run the command again."


class UserError(Exception):
    """One sentence that says what to change. It holds counts, never a patient's ID or row."""


class TooFewCases(UserError):
    """A run of several tasks goes on without the one that raised this."""


class Interrupted(UserError):
    """A cluster failed, and the input may be sound. The same command goes on from the finished partitions."""


class Stopped(UserError):
    """All ranks stopped together on a signal, after saving a checkpoint."""


def is_full_disk(error: BaseException) -> bool:
    """By its text, as each library wraps the system's error in one of its own."""
    return any(os.strerror(number) in str(error) for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))


def unknown(kind: str, name: str, choices: Iterable[str]) -> UserError:
    """The error for a misspelt name, with the nearest right one, or else all of them."""
    known = sorted(choices)
    nearest = get_close_matches(name.lower(), known, n=1)
    advice = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(known)}."
    return UserError(f"Unknown {kind} '{name}'. {advice}")


def require_at_least(section: object, least: float, *keys: str) -> None:
    """Refuse a config section in which any of these keys is set to less, or to NaN."""
    for key in keys:
        if (value := getattr(section, key)) is not None and not value >= least:
            raise UserError(f"{key} must be at least {least}, not {value}.")


def require_one_of(section: object, **choices: Iterable[str]) -> None:
    """Refuse a config section in which any of these keys has another value, in any letter case."""
    for key, allowed in choices.items():
        if (value := str(getattr(section, key)).lower()) not in allowed:
            raise unknown(key, value, allowed)
        setattr(section, key, value)
