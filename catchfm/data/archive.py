"""WebDataset tar files of `.npy` members, written in order and read at known offsets."""

import os
import tarfile
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np

from catchfm.errors import UserError

SHARD_BYTES = 1 << 30


def shard_path(folder: Path, shard: int) -> Path:
    return folder / f"shard-{shard:06d}.tar"


class ArchiveWriter:
    """Fills numbered shards. `tarfile.TarFile` is not used, as it keeps every member's header in memory."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._shard, self._size = folder, 0, 0
        self._file = self._open()

    def write(self, key: int, array: np.ndarray) -> tuple[int, int]:
        """Add one sample, and return the shard and the offset at which its values start."""
        if self._size >= SHARD_BYTES:
            self._close()
            self._shard, self._size = self._shard + 1, 0
            self._file = self._open()
        header = _npy_header(array.dtype.str, array.shape)
        size = len(header) + array.nbytes
        start = self._size + tarfile.BLOCKSIZE + len(header)
        padding = bytes(-size % tarfile.BLOCKSIZE)
        self._file.writelines((_tar_header(f"{key}.npy", size), header, array.tobytes(), padding))
        self._size = start + array.nbytes + len(padding)
        return self._shard, start

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def _open(self) -> BinaryIO:
        return shard_path(self._folder, self._shard).open("wb", buffering=1 << 20)

    def _close(self) -> None:
        with self._file:
            self._file.write(bytes(2 * tarfile.BLOCKSIZE))


def read_ranges(folder: Path, shards: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> bytes:
    """Those bytes of the shards, one range after another."""
    files = {shard: os.open(shard_path(folder, shard), os.O_RDONLY) for shard in np.unique(shards).tolist()}
    try:
        content = b"".join(map(os.pread, map(files.__getitem__, shards.tolist()), sizes.tolist(), offsets.tolist()))
    finally:
        for file in files.values():
            os.close(file)
    if len(content) != sizes.sum():
        raise UserError(f"A shard in {folder} is cut short. Run the command again to rebuild it.")
    return content


def _tar_header(name: str, size: int) -> bytes:
    """tarfile's header for an unnamed member, with the name put in. Making each anew would be most of the work."""
    header, spelt = _unnamed_tar_header(size), name.encode()
    checksum = b"%06o" % (int(header[148:154], 8) + sum(spelt))
    return b"".join((spelt, header[len(spelt) : 148], checksum, header[154:]))


@lru_cache(maxsize=4096)
def _unnamed_tar_header(size: int) -> bytes:
    member = tarfile.TarInfo()
    member.size = size
    return member.tobuf(tarfile.USTAR_FORMAT)


@lru_cache(maxsize=4096)
def _npy_header(dtype: str, shape: tuple[int, ...]) -> bytes:
    header = BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype, "fortran_order": False, "shape": shape})
    return header.getvalue()
