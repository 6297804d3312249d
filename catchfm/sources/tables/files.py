"""Finds each table's files, inside archives too, and opens them."""

import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import IO
from urllib.parse import unquote

import pyarrow as pa

from catchfm.errors import UserError
from catchfm.sources.tables.bounded import BoundedStream
from catchfm.sources.tables.recipe import TableSpec

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_READABLE = {".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".parquet", ".pq", ".sas7bdat"}
_UNREADABLE = {".xlsx", ".xls", ".ods", ".fst", ".rds", ".dta", ".sav", ".7z", ".rar", ".tar", ".tgz", ".xz"}
_NOT_DATA = re.compile(r"(^|/)(\.|__MACOSX|(readme|licen[cs]e|changelog|sha\d+sums|md5sums)[^/]*$)", re.IGNORECASE)


@dataclass(frozen=True)
class File:
    path: Path
    member: str | None = None  # of a zip archive
    partitions: dict[str, str] = field(default_factory=dict, compare=False)  # from folders such as system=ICD9CM

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else str(self.path)

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(PurePosixPath(str(self)).suffix.lower())

    @property
    def name(self) -> PurePosixPath:
        """Its name once unpacked, in lower case."""
        name = PurePosixPath((self.member or self.path.name).lower())
        return name.with_suffix("") if self.compression else name

    @contextmanager
    def open(self) -> Iterator[BoundedStream]:
        with _whole(self), self.path.open("rb") as on_disk, ExitStack() as stack:
            packed: IO[bytes] = on_disk
            if self.member is not None:
                archive = stack.enter_context(zipfile.ZipFile(on_disk))
                packed = stack.enter_context(archive.open(self.member))
            start = on_disk.tell()
            stream = pa.input_stream(packed, compression=self.compression) if self.compression else packed
            yield BoundedStream(stream, lambda: on_disk.tell() - start, str(self))


def find_files(root: Path, paths: list[Path], tables: dict[str, TableSpec]) -> tuple[dict[str, list[File]], list[str]]:
    """The files of each table, and the names of data files that belong to none."""
    found: dict[str, list[File]] = {name: [] for name in tables}
    unused = []
    for file in (file for path in paths for file in _unpacked(path)):
        below = Path(str(file)).relative_to(root if root.is_dir() else root.parent).as_posix()
        if file != File(root) and (_NOT_DATA.search(below) or file.name.suffix not in _READABLE | _UNREADABLE):
            continue
        if (table := table_of(below, tables)) is None:
            unused.append(below)
        elif file.name.suffix in _UNREADABLE:
            raise UserError(f"{file} is in a format that catchfm does not read: unpack it, or save it as CSV.")
        else:
            found[table].append(replace(file, partitions=_partitions(below)))
    for files in found.values():
        _refuse_copies(files)
    return found, unused


def table_of(path: str, tables: dict[str, TableSpec]) -> str | None:
    """In ID_study/CD/2004.dat, the name nearest the end decides."""
    ends = {name: m.end() for name, table in tables.items() for m in re.finditer(table.files, path, re.IGNORECASE)}
    return max(ends, key=ends.__getitem__, default=None)


def _partitions(path: str) -> dict[str, str]:
    """Hive and Spark keep a column's value in a folder's name, and leave it out of the files below."""
    pairs = re.findall(r"([^/=]+)=([^/]*)/", path)
    return {unquote(name): unquote(value.replace("__HIVE_DEFAULT_PARTITION__", "")) for name, value in pairs}


def _unpacked(path: Path) -> list[File]:
    if path.suffix.lower() != ".zip":
        return [File(path)]
    with _whole(File(path)), zipfile.ZipFile(path) as archive:
        members = sorted(entry.filename for entry in archive.infolist() if not entry.is_dir())
    if any(member.lower().endswith(".zip") for member in members):
        raise UserError(f"{path} holds further zip archives: unpack the outer one.")
    return [File(path, member) for member in members]


def _refuse_copies(files: list[File]) -> None:
    """An archive left beside what was unpacked from it may be an older copy, or a cut one."""
    loose = defaultdict(list)
    for file in files:
        if file.member is None:
            loose[file.path.parent / file.name].append(file)
    for file in files:
        places = [file.path.parent, file.path.with_suffix("")] if file.member else [file.path.parent]
        if copies := [other for place in places for other in loose[place / file.name] if other != file]:
            raise UserError(f"{file} and {copies[0]} look like two copies of one file: move one out of data.path.")


@contextmanager
def _whole(file: File) -> Iterator[None]:
    try:
        yield
    except (PermissionError, FileNotFoundError):
        raise UserError(f"{file} cannot be opened: check that it exists and that you may read it.") from None
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError):
        raise UserError(f"{file} is cut short, damaged or encrypted: copy it again, or unpack it.") from None
