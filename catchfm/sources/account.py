"""What became of every row: read = kept + dropped for a named reason."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from catchfm.progress import console
from catchfm.sources.events import Events


@dataclass
class Tally:
    """One line of the account. The kept are counted on their own, so that the sum is a check."""

    read: int = 0
    kept: int = 0
    dropped: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Tally") -> None:
        self.read += other.read
        self.kept += other.kept
        self.dropped += other.dropped

    def closed(self) -> dict[str, Any]:
        assert self.read == self.kept + self.dropped.total(), f"The account does not balance: {self}"
        return {"read": self.read, "kept": self.kept, "dropped": dict((+self.dropped).most_common())}


def print_account(events: Events) -> None:
    info = events.info
    width = max(map(len, info["account"]))
    console.print(f"{'':<{width}} {'read':>14} {'kept':>14}  dropped", style="bold")
    for name, line in info["account"].items():
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in line["dropped"].items())
        console.print(f"{name:<{width}} {line['read']:>14,} {line['kept']:>14,}  {reasons or 0}")
    console.print(f"{info['patients']:,} patients and {info['events']:,} events, which end on {info['end']}.")
    for note in info["notes"]:
        console.print(note, style="yellow")
