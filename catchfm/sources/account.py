"""What became of every row: read = kept + dropped for a named reason."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from catchfm.base.progress import console
from catchfm.sources.checks.span import describe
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
        if self.read != self.kept + self.dropped.total():
            raise RuntimeError(f"The account does not balance: {self}")
        return {"read": self.read, "kept": self.kept, "dropped": dict((+self.dropped).most_common())}


def print_account(events: Events) -> None:
    info = events.info
    width = max(map(len, info["account"]))
    console.print(f"{'':<{width}} {'read':>14} {'kept':>14}  dropped", style="bold")
    for name, line in info["account"].items():
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in line["dropped"].items())
        console.print(f"{name:<{width}} {line['read']:>14,} {line['kept']:>14,}  {reasons or 0}")
    console.print(f"{info['patients']:,} patients and {info['events']:,} events.")
    for finding in findings(events):
        console.print(finding)
    for note in info["notes"]:
        console.print(note, style="yellow")


def findings(events: Events) -> list[str]:
    """What the check of the extract found, in sentences."""
    info = events.info
    if info["shifted_dates"]:
        found = ["Each patient's dates are shifted, so the calendar is not checked."]
    else:
        found = [f"The records are complete from {info['start']} to {info['end']}."]
    if early := info["visits_before_start"]:
        found.append(f"{early:,} earlier visits, from {info['first_record']} on, do not count as time observed.")
    if late := info["visits_after_end"]:
        found.append(f"{late:,} later visits, up to {info['last_record']}, are strays or a run-out, and are not used.")
    if info["inferred_cover"]:
        found.append("The periods of cover only span each person's records, so they are not taken for cover.")
    return found + [f"{describe(each)}." for each in info["breaks"]]
