"""Copies prepared data to a folder or an object store, from which another machine can train with nothing else."""

import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

from catchfm import __version__
from catchfm.base import digests, entries, storage, urls
from catchfm.base.outputs import require_writable
from catchfm.base.progress import progress
from catchfm.cohort.build import load_splits
from catchfm.cohort.config import CohortConfig, as_list
from catchfm.cohort.labels import label_files
from catchfm.config import Config, is_shipped
from catchfm.errors import UserError
from catchfm.runs.folder import RunFolder
from catchfm.runs.model_source import write_source
from catchfm.runs.prepare import Prepared, load_later_entries
from catchfm.sources import prepared
from catchfm.sources.buckets import Upload
from catchfm.sources.config import PREPARED


class Exporter:
    """It is made before the work, so that a place which is taken shows at once."""

    def __init__(self, config: Config, target: str) -> None:
        if config.data.source == PREPARED:
            raise UserError("This data is already exported: copy its folder, or prepare from the records.")
        self.target: str = urls.without_secrets(target)
        self._config = config
        self._upload = Upload(self.target, "--export") if urls.scheme(target) == "s3" else None
        self._folder = Path(target).expanduser()
        if not self._upload and urls.scheme(target):
            raise UserError("--export takes a folder, or s3://bucket/prefix.")
        if not self._upload:
            storage.require_new_folder(self._folder, "--export")
            require_writable(self._folder.resolve().parent)

    def write(self, data: Prepared, folder: RunFolder) -> None:
        """Export the entries of the cache that were opened under the claim on this folder."""
        load_splits(data.events, data.config.data, data.config.cohort)  # for a run that only pretrains
        load_later_entries(data)
        cache = self._config.cache.absolute()
        with storage.temporary(cache) as tree:
            kept = entries.entries_of(folder.path)
            for file in prepared.files_below(cache, set(kept)):
                _link(tree / file.relative_to(cache), file)
            storage.write_json(tree / prepared.SETTINGS, self._settings(tree))
            write_source(tree / prepared.SOURCE, self._config.data)
            files = prepared.files_below(tree, {path.name for path in tree.iterdir()})
            sizes = prepared.sizes_of(tree, files)
            manifest = {
                "format": prepared.FORMAT,
                "catchfm": __version__,
                "digest": digests.content_digest(tree, files),
                "events": next(name for name in kept if name.startswith("events-")),
                "files": sizes,
            }
            storage.write_json(tree / prepared.MANIFEST, manifest)
            self._copy(tree, [*sizes, prepared.MANIFEST])

    def _settings(self, tree: Path) -> dict[str, Any]:
        """The keys that chose the rows. Files that they name travel too."""
        cohort = asdict(self._config.cohort)
        if cohort["task"] == CohortConfig().task and not cohort["labels"]:
            del cohort["task"]  # or a run on a label file would have it too
        for key in cohort.keys() & prepared.FILE_KEYS:
            names = [_carried(key, name, tree) for name in as_list(cohort[key])]
            cohort[key] = names if len(names) > 1 else next(iter(names), None)
        return {"data": {key: getattr(self._config.data, key) for key in prepared.DATA_KEYS}, "cohort": cohort}

    def _copy(self, tree: Path, names: list[str]) -> None:
        """The manifest comes last, so that half an upload is never taken for a whole one."""
        with progress("Exporting", len(names)) as advance:
            if self._upload:
                for name in names:
                    self._upload.put(tree / name, name)
                    advance(1)
                return
            with storage.atomic(self._folder.resolve(), folder=True) as partial:
                for name in names:
                    (partial / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(tree / name, partial / name)
                    advance(1)


def _carried(key: str, name: str, tree: Path) -> str:
    """The name under which the export knows a recipe or labels."""
    if is_shipped(f"cohort.{key}", name):
        return name
    path = Path(name).expanduser().absolute()
    inside = Path("settings", key, path.name)
    for file in label_files(str(path)) if key == "labels" else [path]:
        _link(tree / inside / file.relative_to(path), file)
    return inside.as_posix()


def _link(link: Path, file: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(file)
