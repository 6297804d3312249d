"""LUMIC's grids of channels by codes by months, and the shards that hold them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from catchfm.base import digests, entries, storage
from catchfm.data.archive import Archive, ArchiveWriter
from catchfm.data.samples import Histories, Samples

NO_CODE = -1
DAYS_A_MONTH = 365.25 / 12


@dataclass(frozen=True)
class GridView:
    """(samples, channels, codes, months): counts of the chosen codes, oldest month first, as bytes that stop at 255."""

    channels: list[list[int]]  # vocabulary IDs, with NO_CODE where a channel has too few
    months: int

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.channels), len(self.channels[0]), self.months

    def __call__(self, histories: Histories) -> np.ndarray:
        rows = self._rows.take(histories.codes, mode="clip")
        chosen = np.flatnonzero(rows >= 0)
        month = self.months - 1 - (histories.days_before[chosen] / DAYS_A_MONTH).astype(np.int64)
        cells = histories.sample[chosen] * np.prod(self.shape) + rows[chosen] * self.months + month
        filled, counts = np.unique(cells[month >= 0], return_counts=True)
        grids = np.zeros((len(histories), *self.shape), np.uint8)
        grids.ravel()[filled] = np.minimum(counts, 255)
        return grids

    @cached_property
    def _rows(self) -> np.ndarray:
        """Each code's row across the channels. The last entry stands for all later codes."""
        codes = np.ravel(self.channels)
        rows = np.full(codes.max() + 2, -1)
        rows[codes[codes != NO_CODE]] = np.flatnonzero(codes != NO_CODE)
        return rows


class GridShards:
    """The samples' grids, written once for a selection. A member holds many, as tar pads each member to 512 bytes."""

    def __init__(self, samples: Samples, view: GridView) -> None:
        self._shape = view.shape
        self._bytes = int(np.prod(view.shape))
        key = samples.key, repr(view), digests.code_digest(Path(__file__).parents[1])
        self.path = entries.cached(samples.shards.cache, "grids", key, lambda to: self._write(samples, view, to))
        self._archive = Archive(self.path)
        self._first_rows = np.load(self.path / "first_rows.npy")

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        members = np.searchsorted(self._first_rows, rows, "right") - 1
        offsets = (rows - self._first_rows[members]) * self._bytes
        content = self._archive.read(members, offsets, np.full(len(rows), self._bytes))
        return np.frombuffer(bytearray(content), np.uint8).reshape(-1, *self._shape)

    @staticmethod
    def _write(samples: Samples, view: GridView, folder: Path) -> None:
        first_rows = [0]
        with ArchiveWriter(folder) as archive:
            for histories in samples.batches():
                archive.write(view(histories))
                first_rows.append(first_rows[-1] + len(histories))
        storage.write_array(folder / "first_rows.npy", np.array(first_rows))
