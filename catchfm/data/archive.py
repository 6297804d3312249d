"""WebDataset tar files of arrays. The library writes and streams them, and a seeded order reads them by offset."""

import os
import sys
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, cached_property
from io import BytesIO
from itertools import accumulate, islice
from pathlib import Path
from threading import Lock
from typing import Any, Self

import numpy as np

from catchfm.base import storage, threads
from catchfm.errors import UserError

SHARD_BYTES = 1 << 30
# Where a member lies: its shard, the offset of its first tar header, and that of its main array's values.
_MEMBER = np.dtype([("shard", "i4"), ("start", "i8"), ("values", "i8")])
_MEMBERS = "members.npy"
_IMPORTING = Lock()


class ArchiveWriter:
    """Fills numbered shards with members. A member is one WebDataset sample, and should hold many rows."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._members: list[tuple[int, int, int]] = []
        self._open_shard = ExitStack()
        self._shard = -1
        self._size = SHARD_BYTES  # as if a shard were full, so that the first write opens one

    def write(self, array: np.ndarray, **further: np.ndarray) -> int:
        """Add a member of `KEY.npy` and a `KEY.NAME.npy` for each further array, and return its number."""
        if self._size >= SHARD_BYTES:
            self._next_shard()
        number = len(self._members)
        start = self._size
        by_suffix = {"npy": array} | {f"{name}.npy": values for name, values in further.items()}
        for suffix, values in by_suffix.items():
            content = BytesIO()
            np.save(content, values)
            self._writer.write({"__key__": f"{number:09d}", suffix: content.getvalue()})
            end = self._size + tarfile.BLOCKSIZE + content.tell()
            if suffix == "npy":
                self._members.append((self._shard, start, end - array.nbytes))
            padding = -end % tarfile.BLOCKSIZE
            self._size = end + padding
        return number

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open_shard.close()
        storage.write_array(self._folder / _MEMBERS, np.array(self._members, _MEMBER))

    def _next_shard(self) -> None:
        self._open_shard.close()
        self._shard += 1
        self._size = 0
        file = self._open_shard.enter_context(_shard_path(self._folder, self._shard).open("wb", buffering=1 << 20))
        self._writer = self._open_shard.enter_context(_webdataset().TarWriter(file, encoder=False, mtime=0))


def join_archives(sources: list[Path], folder: Path) -> list[int]:
    """Move the shards of those folders to this one. Returns the new number of each one's first member."""
    joined = []
    shards = 0
    for source in sources:
        members = np.load(source / _MEMBERS)
        count = int(members["shard"].max(initial=-1)) + 1
        for shard in range(count):
            _shard_path(source, shard).rename(_shard_path(folder, shards + shard))
        members["shard"] += shards
        joined.append(members)
        shards += count
    storage.write_array(folder / _MEMBERS, np.concatenate(joined))
    return list(accumulate(map(len, joined[:-1]), initial=0))


@dataclass(frozen=True)
class Archive:
    """Reads the members' main arrays."""

    folder: Path

    def stream(self, members: np.ndarray) -> Iterator[np.ndarray]:
        """The array of each of these rising member numbers. The members between them are not read."""
        shards = self._members["shard"][members]
        breaks = np.flatnonzero((np.diff(members) > 1) | (np.diff(shards) > 0)) + 1
        for run in filter(len, np.split(members, breaks)):
            yield from self._stream_run(run[0], len(run))

    def read(self, members: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> bytes:
        """Those bytes of the members' values, one range after another, in any order."""
        places = self._members[members]
        with ExitStack() as opened:
            files = {
                shard: opened.enter_context(_shard_path(self.folder, shard).open("rb", buffering=0)).fileno()
                for shard in np.unique(places["shard"]).tolist()
            }
            descriptors = map(files.__getitem__, places["shard"].tolist())
            content = b"".join(map(os.pread, descriptors, sizes.tolist(), (places["values"] + offsets).tolist()))
        if len(content) != sizes.sum():
            raise self._cut_short()
        return content

    @cached_property
    def _members(self) -> np.ndarray:
        return np.load(self.folder / _MEMBERS)

    def _stream_run(self, first: int, count: int) -> Iterator[np.ndarray]:
        """Neighbouring members of one shard."""
        stages = _webdataset().tariterators
        shard, start, _ = self._members[first]
        with _shard_path(self.folder, shard).open("rb", buffering=1 << 20) as file:
            file.seek(start)
            samples = stages.group_by_keys(stages.tar_file_expander([{"url": file.name, "stream": file}]))
            try:
                for sample in islice(samples, count):
                    count -= 1
                    yield np.load(BytesIO(sample["npy"]), allow_pickle=False)
            except tarfile.ReadError:
                raise self._cut_short() from None
        if count:  # a tar that is cut between members reads short with no error
            raise self._cut_short()

    def _cut_short(self) -> UserError:
        return UserError(f"A shard in {self.folder} is cut short. Run the command again to rebuild it.")


def _shard_path(folder: Path, shard: int) -> Path:
    return folder / f"shard-{shard:06d}.tar"


def _webdataset() -> Any:
    with _IMPORTING:
        return _import_webdataset()


@cache
def _import_webdataset() -> Any:
    """The library. It imports torch if it can, which takes longer than most preparations and is not needed here."""
    if "torch" in sys.modules or threads.limit():  # a worker's other threads may be importing torch
        import webdataset

        return webdataset
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        import webdataset
    finally:
        # This copy stays private, so that whoever imports the library later gets it with torch's classes.
        for name in [name for name in sys.modules if name == "torch" or name.partition(".")[0] == "webdataset"]:
            del sys.modules[name]
    return webdataset
