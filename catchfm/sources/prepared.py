"""Opens prepared data that was exported: a manifest beside some entries of a cache."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from catchfm.base import digests, entries, storage, urls
from catchfm.base.progress import progress
from catchfm.base.schema import Role, keys_with
from catchfm.errors import UserError
from catchfm.sources.buckets import Bucket
from catchfm.sources.config import PREPARED, DataConfig
from catchfm.sources.events import Events

FORMAT = 1
MANIFEST = "manifest.json"
SETTINGS = "settings/keys.json"
SOURCE = "settings/source"  # how the records were read, as a model's folder holds it
DATA_KEYS = ("start", "end", "accept", "inferred_cover")  # those that choose a cohort's rows
FILE_KEYS = ("task", "design", "labels")  # of `cohort`, which may name a file below the folder
_FREE_KEYS = {"source", "path", "date_format", *DATA_KEYS}


@dataclass(frozen=True)
class Export:
    folder: Path
    events: Events

    @property
    def settings(self) -> dict[str, Any]:
        """The keys that it was prepared under."""
        keys = json.loads((self.folder / SETTINGS).read_bytes())
        files = {key: self._located(keys["cohort"][key]) for key in FILE_KEYS if key in keys["cohort"]}
        return {"data": {key: keys["data"][key] for key in DATA_KEYS}, "cohort": keys["cohort"] | files}

    def _located(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._located(each) for each in value]
        return str(self.folder / value) if value and "/" in value else value


def open_export(data: DataConfig) -> Export:
    """The data at data.path, once it is known to be whole. From an object store it is first copied to the cache."""
    _refuse_conversion_keys(data)
    if not data.path or data.is_database:
        raise UserError(f"data.source={PREPARED} needs data.path, the folder that `catchfm prepare --export` wrote.")
    folder = _fetched(data) if urls.scheme(data.path) else Path(data.path).expanduser().absolute()
    damaged = UserError(f"The prepared data in {data.path} is damaged or incomplete: copy it again.")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] > FORMAT:
            raise UserError(f"{data.path} has format {manifest['format']}. Upgrade catchfm to open it.")
        files = files_below(folder, {Path(name).parts[0] for name in manifest["files"]} - {"..", "/"})
        if sizes_of(folder, files) != manifest["files"] or not entries.ENTRY.fullmatch(manifest["events"]):
            raise damaged
        digest = manifest["digest"]
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(f"{data.path} has no {MANIFEST}: give what `catchfm prepare --export` wrote.") from None
    except (ValueError, LookupError, TypeError):
        raise damaged from None

    def check(_: Path) -> None:
        with progress("Checking prepared data"):
            if digests.content_digest(folder, files) != digest:
                raise damaged

    # Every byte is read once for each copy, and not by each rank of each run.
    entries.cached(data.cache_folder, "checked", (digest, digests.stamps(files)), check, f"{PREPARED} {data.path}")
    return Export(folder, Events(folder / manifest["events"], is_exported=True))


def is_export(path: str) -> bool:
    """Whether a local folder has a manifest."""
    return (Path(path).expanduser() / MANIFEST).is_file()


def files_below(folder: Path, names: set[str]) -> list[Path]:
    """Of those subfolders, without hidden ones."""
    found = (file for name in names for file in (folder / name).rglob("*") if file.is_file())
    return sorted(file for file in found if not any(map(storage.is_leftover, file.relative_to(folder).parts)))


def sizes_of(folder: Path, files: list[Path]) -> dict[str, int]:
    return {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}


def _fetched(data: DataConfig) -> Path:
    bucket = Bucket(str(data.path), "data.path")
    key = bucket.digest, bucket.root
    entry = entries.cached(data.cache_folder, "fetched", key, bucket.download, f"{PREPARED} {data.path}")
    return entry.absolute() / bucket.root


def _refuse_conversion_keys(data: DataConfig) -> None:
    free = _FREE_KEYS | set(keys_with(DataConfig, Role.HOW_ONLY | Role.SIMULATOR))
    defaults = asdict(DataConfig())
    for key, value in asdict(data).items():
        if key not in free and value != defaults[key]:
            raise UserError(f"data.{key} cannot change records that are already prepared: leave it out.")
