"""Files in an object store. They are known by their ETags, and are copied under data.cache while they are read."""

import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from catchfm.base import digests, storage, urls
from catchfm.base.progress import progress
from catchfm.errors import FULL_DISK, UserError, is_full_disk
from catchfm.sources.config import DataConfig

_REQUESTS_AT_ONCE = 8
_BLOCK_BYTES = 1 << 23


def _always(name: str) -> bool:
    return True


class _Place:
    """A URL in an object store. `key` is what the user gave it as."""

    def __init__(self, url: str, key: str) -> None:
        from pyarrow import fs

        self._url = url
        self._key = key
        login_and_place, mark, options = urls.with_secrets(url).partition("://")[2].partition("?")
        bucket, slash, prefix = login_and_place.partition("/")
        with self._explained():
            self._store, root = fs.FileSystem.from_uri(f"s3://{bucket}{slash}{quote(prefix)}{mark}{options}")
        self.root = PurePosixPath(root)
        if root.startswith("/") or ".." in self.root.parts:
            raise UserError(f"{key} must be written as s3://bucket/prefix, with no '..' in it.")

    @contextmanager
    def _explained(self, done: str = "read") -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            if is_full_disk(error):
                raise UserError(FULL_DISK) from None
            raise UserError(
                f"{self._url} cannot be {done}{urls.reason(error, self._url)}: "
                f"check {self._key}, the credentials and the connection."
            ) from None


class Upload(_Place):
    """A prefix that holds nothing yet."""

    def __init__(self, url: str, key: str) -> None:
        from pyarrow import fs

        super().__init__(url, key)
        with self._explained():
            below = self._store.get_file_info(fs.FileSelector(str(self.root), allow_not_found=True))
        if below:
            raise UserError(f"{key} {url} is not empty: delete what is there, or choose another prefix.")

    def put(self, file: Path, name: str) -> None:
        with (
            self._explained("written"),
            file.open("rb") as content,
            self._store.open_output_stream(str(self.root / name), compression=None) as stream,
        ):
            shutil.copyfileobj(content, stream, _BLOCK_BYTES)


class Bucket(_Place):
    """The object at a URL, or the objects below it, as they were when this was made."""

    def __init__(self, url: str, key: str) -> None:
        super().__init__(url, key)
        self._versions = self._list()
        if not self._versions:
            raise UserError(f"{key} {url} holds no file.")

    @property
    def digest(self) -> str:
        """An ETag changes whenever an object's content does."""
        return digests.digest({self._name(path): version for path, version in self._versions.items()})

    def download(self, folder: Path, is_read: Callable[[str], bool] = _always) -> None:
        """As folder/bucket/key. An object that will not be read only has its name there."""

        def fetch(path: str) -> None:
            file = folder / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
            if path == str(self.root) or is_read(self._name(path)):
                with self._store.open_input_stream(path, compression=None) as stream, file.open("wb") as copy:
                    shutil.copyfileobj(stream, copy, _BLOCK_BYTES)

        with (
            self._explained(),
            progress("Fetching files", len(self._versions)) as advance,
            ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool,
        ):
            for _ in pool.map(fetch, self._versions):
                advance(1)
        if self._list() != self._versions:
            raise UserError(f"A file at {self._key} changed while it was read: run the command again once it is whole.")

    def _name(self, path: str) -> str:
        return self.root.name if path == str(self.root) else PurePosixPath(path).relative_to(self.root).as_posix()

    def _list(self) -> dict[str, tuple[int, str]]:
        """The size and the ETag of each object."""
        from pyarrow import fs

        def version(path: str) -> tuple[int, str]:
            with self._store.open_input_file(path) as file:
                return file.size(), file.metadata()["ETag"].decode()

        with self._explained(), ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            if self._store.get_file_info(str(self.root)).is_file:
                return {str(self.root): version(str(self.root))}
            below = self._store.get_file_info(fs.FileSelector(str(self.root), allow_not_found=True, recursive=True))
            files = (found.path for found in below if found.is_file)
            # A key with .. in it counts as hidden, so none can lead out of the folder that it is copied to.
            paths = [path for path in files if not any(map(storage.is_leftover, self._name(path).split("/")))]
            return dict(zip(paths, pool.map(version, paths), strict=True))


def find_buckets(data: DataConfig) -> dict[str, Bucket]:
    """For those of `path` and `people` that are in an object store."""
    given = {"path": data.path, "people": data.people}
    return {key: Bucket(str(url), f"data.{key}") for key, url in given.items() if urls.scheme(url) == "s3"}


@contextmanager
def on_disk(
    data: DataConfig, buckets: dict[str, Bucket], is_read: Callable[[str], bool] = _always
) -> Iterator[DataConfig]:
    """The same settings, with a copy in place of each bucket. `is_read` is asked of each name below data.path."""
    with storage.temporary(data.cache_folder) as folder:
        for key, bucket in buckets.items():
            bucket.download(folder, is_read if key == "path" else _always)
        copies: dict[str, Any] = {key: str(folder / bucket.root) for key, bucket in buckets.items()}
        try:
            yield replace(data, **copies)
        except UserError as error:
            raise UserError(str(error).replace(f"{folder}/", "s3://")) from None
