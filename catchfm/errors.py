"""The one exception that a user's mistake raises."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """One sentence that says what to change. It holds counts, never a patient's ID or row."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> UserError:
    """The error for a misspelt name, with the nearest right one, or else all of them."""
    known = sorted(choices)
    nearest = get_close_matches(name.lower(), known, n=1)
    advice = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(known)}."
    return UserError(f"Unknown {kind} '{name}'. {advice}")
