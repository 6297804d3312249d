"""What a reader needs to turn a source's rows into `Rows`. Each job has its own, and they are merged in order."""

from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np

from catchfm.sources.account import Tally
from catchfm.sources.attributes import Attributes
from catchfm.sources.checks.activity import Feeds
from catchfm.sources.codebook import Codebook
from catchfm.sources.events import WORD_COLUMNS
from catchfm.sources.notation import Notation
from catchfm.sources.values import ValueReader, Words

Renumbering = dict[str, np.ndarray]  # for each column of `Rows` that holds a job's own numbers


@dataclass
class Encoder:
    codebook: Codebook
    attributes: Attributes = field(default_factory=Attributes)
    words: Words = field(default_factory=Words)
    feeds: Feeds = field(default_factory=Feeds)
    distinct: bool = True  # the same patient, time, code and value counts once
    account: dict[str, Tally] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def line(self, name: str) -> Tally:
        """That line of the account."""
        return self.account.setdefault(name, Tally())

    def value_reader(self, line: str, notations: dict[str, Notation] | None = None) -> ValueReader:
        """A reader that counts on this line of the account."""
        return ValueReader(self.words, self.line(line), notations or {})

    def for_job(self) -> "Encoder":
        """A copy with an empty account."""
        return Encoder(self.codebook.for_job(), *deepcopy((self.attributes, self.words, self.feeds)), self.distinct)

    def absorb(self, other: "Encoder") -> Renumbering:
        """Take in a job's codes, words and counts."""
        for name, tally in other.account.items():
            self.line(name).add(tally)
        self.notes += other.notes
        words = np.array([self.words.number(word) for word in other.words.numbers], np.int32)
        return {"code": self.codebook.absorb(other.codebook)} | dict.fromkeys(WORD_COLUMNS, words)
