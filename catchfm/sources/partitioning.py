"""A source's rows to files of events, in jobs that each read one piece of it or write one partition of its patients."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from catchfm.base.partitions import Part, Work, grouped
from catchfm.sources.encoder import Encoder
from catchfm.sources.event_files import Written, require_once_each, rewrite, write_event_files
from catchfm.sources.events import ATTRIBUTE
from catchfm.sources.rows import BATCH_ROWS, Rows, whole_patients
from catchfm.sources.shuffle import Batch, Run, Spill, by_patient, plan_batches, spill

Piece = TypeVar("Piece")
Reader = Callable[[Piece, Encoder], Iterator[Rows]]

_WRITING = "Writing events"


@dataclass(frozen=True)
class Partitioner:
    """What the jobs meet and count is merged into `encoder`. The pieces, and so the files, depend on no worker."""

    work: Work
    encoder: Encoder
    events: int  # in a partition

    @property
    def _batch_rows(self) -> int:
        return min(self.events, BATCH_ROWS)

    def in_order(self, read: Reader[Piece], pieces: Sequence[Piece]) -> Written:
        """For pieces that each hold whole patients, one after another. Raises `Scattered` if they do not."""
        parts = self.work.map(_WRITING, partial(_write_piece, read, self.encoder.for_job(), self._batch_rows), pieces)
        require_once_each(np.concatenate([np.empty(0, np.int64), *_subjects_read(parts)]))
        return self._merged(parts)

    def by_hash(self, read: Reader[Piece], pieces: Sequence[Piece]) -> Written:
        """For rows in any order."""
        spills = []
        for part in self.work.map("Grouping by patient", partial(_spill_piece, read, self.encoder.for_job()), pieces):
            encoder, runs = part.result()
            spills.append(Spill(part.folder, runs))
            spills[-1].renumber(self.encoder.absorb(encoder))
        batches = plan_batches(spills, self._batch_rows)
        partitions = [batches[each.start : each.stop] for each in grouped([b.size for b in batches], self.events)]
        return self._merged(
            self.work.map(_WRITING, partial(_write_buckets, spills, self.encoder.for_job()), partitions)
        )

    def _merged(self, parts: list[Part[tuple[Encoder, Written]]]) -> Written:
        written = Written()
        for part in parts:
            encoder, own = part.result()
            written.add(own.moved(part.folder, self.encoder.absorb(encoder)["code"]))
        self._make_alike(written)
        return written

    def _make_alike(self, written: Written) -> None:
        """Only now is it known which codes of unknown systems are records, and which columns the one schema needs."""
        both = (self.encoder.codebook.codes[number] for number in written.timed & written.untimed)
        records = sorted(code for code in both if not code.startswith(ATTRIBUTE))
        columns = {name for file in written.files for name in file.value_columns}
        odd = [file for file in written.files if records or file.value_columns != columns]
        if not odd:
            return
        groups = [odd[each.start : each.stop] for each in grouped([file.events for file in odd], self.events)]
        parts = self.work.map("Tidying events", partial(rewrite, records=records, value_columns=columns), groups)
        copies = [copy.below(part.folder) for part in parts for copy in part.result()]
        replaced = {file.name: copy for file, copy in zip(odd, copies, strict=True)}
        written.files = [replaced.get(file.name, file) for file in written.files]
        undated = written.tally.kept - sum(file.events for file in written.files)
        written.tally.kept -= undated
        written.tally.dropped["with no date"] += undated


def _subjects_read(parts: list[Part[tuple[Encoder, Written]]]) -> Iterator[np.ndarray]:
    for part in parts:
        yield from part.result()[1].subjects_read


def _write_piece(
    read: Reader[Piece], shared: Encoder, size: int, piece: Piece, folder: Path
) -> tuple[Encoder, Written]:
    encoder = shared.for_job()
    return encoder, write_event_files(whole_patients(read(piece, encoder), size), folder, encoder)


def _spill_piece(read: Reader[Piece], shared: Encoder, piece: Piece, folder: Path) -> tuple[Encoder, list[Run]]:
    encoder = shared.for_job()
    return encoder, spill(read(piece, encoder), folder)


def _write_buckets(spills: list[Spill], shared: Encoder, batches: list[Batch], folder: Path) -> tuple[Encoder, Written]:
    encoder = shared.for_job()
    return encoder, write_event_files(by_patient(spills, batches, encoder.codebook.codes), folder, encoder)
