"""Short names for values, files and code, which change when those do."""

import functools
import hashlib
import json
import os
import re
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

_PIECE_BYTES = 1 << 25  # hashed by one thread
_BLOCK_BYTES = 1 << 18
# Python's docstrings, other strings and comments. Its own parser is slow, and each version gives another tree.
_PYTHON = re.compile(
    r'''(?:\A|(?<=:\n)) *""".*?"""|(""".*?"""|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')|#[^\n]*''', re.DOTALL
)
_YAML_COMMENT = re.compile(r"(^ *|  )# .*", re.MULTILINE)


def digest(*parts: object) -> str:
    """A short, stable name for plain values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def array_digest(*arrays: "np.ndarray") -> str:
    return digest([hashlib.sha256(array.tobytes()).hexdigest() for array in arrays])


def code_digest(*paths: Path) -> str:
    """Changes with the code and recipes at these paths, so that a cache never outlives a fix. Comments do not count."""
    files = sorted(file for path in paths for file in (path, *path.rglob("*")) if file.suffix in (".py", ".yaml"))
    return digest([_without_comments(file.read_text("utf-8"), file.suffix) for file in files])


@functools.cache
def _without_comments(text: str, suffix: str) -> str:
    code = _PYTHON.sub(r"\1", text) if suffix == ".py" else _YAML_COMMENT.sub("", text)
    return digest([line.rstrip() for line in code.splitlines() if line.strip()])


def content_digest(root: Path, files: Iterable[Path]) -> str:
    """Of every byte of the files, and of their names below `root`, which is their folder or the one file itself."""
    base = root if root.is_dir() else root.parent
    # What cannot be read cannot be an input: a stage that needs it says so.
    readable = [file for file in files if file.is_file() and os.access(file, os.R_OK)]
    pieces = [(file, start) for file in readable for start in range(0, file.stat().st_size + 1, _PIECE_BYTES)]
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as threads:
        hashes = list(threads.map(_hash_piece, pieces))
    return digest([file.relative_to(base).as_posix() for file, _ in pieces], hashes)


def _hash_piece(piece: tuple[Path, int]) -> str:
    # Not a CRC, which is blind to any change in an uncompressed gzip or other file that ends in its own CRC.
    file, start = piece
    hashed = hashlib.sha256()
    with file.open("rb") as content:
        content.seek(start)
        while content.tell() < start + _PIECE_BYTES and (block := content.read(_BLOCK_BYTES)):
            hashed.update(block)
    return hashed.hexdigest()


def stamps(files: Iterable[Path]) -> list[tuple[int, int]]:
    """These change with any write to a file, even one that puts its size and time back."""
    return [(stat.st_ino, stat.st_ctime_ns) for stat in map(Path.stat, files)]


def checksum(file: Path) -> int:
    value = 0
    with file.open("rb") as content:
        while block := content.read(1 << 22):
            value = zlib.crc32(block, value)
    return value
