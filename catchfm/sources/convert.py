"""Any source to a MEDS dataset, in a folder of the user's or in the cache."""

import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock

from catchfm import recipes, storage
from catchfm.errors import UserError
from catchfm.settings import typed_date
from catchfm.sources.codebook import Codebook
from catchfm.sources.config import DataConfig
from catchfm.sources.dataset import Dataset
from catchfm.sources.events import Events
from catchfm.sources.meds import read_meds

_SIMULATOR_SETTINGS = {"patients", "seed", "simulator"}


def convert(data: DataConfig, out: Path) -> Events:
    """Write the source's events to `out`, which appears only when it is whole."""
    files, target = _inputs(data), out.resolve()
    lock = target.with_name(f".{target.name}.lock")
    with FileLock(lock, mode=0o600):
        try:
            if out.is_file() or (out.is_dir() and any(out.iterdir())):
                raise UserError(f"{out} exists and is not an empty folder: remove it, or set out to another folder.")
            with storage.atomic(target, folder=True) as partial:
                _build(data, files, partial)
        finally:
            with suppress(OSError):
                lock.unlink()
    return Events(out)


def load_events(data: DataConfig) -> Events:
    """The source's events from the cache, converted first if the inputs, the settings or this code have changed."""
    files, simulated = _inputs(data), _source(data) == "simulated"
    # Files count by what they hold or where they lie, so that a run's config.yaml, whose paths are absolute, hits too.
    unspelt = {"path", "source", "atc_table"}
    ignored = {"cache", "start", "end", "accept", "inferred_cover", "memory_gb", *unspelt} | (
        set() if simulated else _SIMULATOR_SETTINGS
    )
    watched = [*files, Path(data.atc_table).expanduser()] if data.atc_table else files
    key = (
        {name: repr(value) for name, value in asdict(data).items() if name not in ignored},
        (Path(data.source).stem, bool(data.atc_table)),
        [file.read_bytes() for file in (recipes.locate("source", data.source), *recipes.shipped("source").values())],
        [(file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) for file in watched if file.exists()],
        [file.relative_to(Path(data.path or "").expanduser()) for file in files],  # a link's own name picks its table
        storage.code_digest(Path(__file__).parent),
    )
    return Events(storage.cached(Path(data.cache).expanduser(), "events", key, lambda to: _build(data, files, to)))


def _build(data: DataConfig, files: list[Path], folder: Path) -> None:
    source, root = _source(data), Path(data.path or "").expanduser()
    dataset = Dataset(folder, Path(data.source).stem if source == "recipe" else source, Codebook(_atc(data)))
    if data.distinct is not None:
        dataset.distinct = data.distinct
    if source == "simulated":
        from catchfm.sources.simulated import read_simulated

        read_simulated(data, dataset)
    elif source == "meds":
        read_meds(root, files, dataset)
    else:
        from catchfm.sources.tables.source import read_tables

        read_tables(data, root, files, dataset)
    if since := data.outcomes_from or dataset.outcomes_from:
        dataset.outcomes_from = typed_date(since, "outcomes_from").isoformat()
    dataset.shifted_dates = dataset.shifted_dates if data.shifted_dates is None else data.shifted_dates
    dataset.finish()


def _atc(data: DataConfig) -> dict[str, str]:
    if not data.atc_table:
        return {}
    from catchfm.sources.tables.atc import read_atc_table

    return read_atc_table(Path(data.atc_table).expanduser(), data.encoding or "utf-8")


def _source(data: DataConfig) -> str:
    """The name of a shipped source, or `recipe` for a user's own."""
    file = recipes.locate("source", data.source)
    return file.stem if file in recipes.shipped("source").values() else "recipe"


def _inputs(data: DataConfig) -> list[Path]:
    """Every file at data.path, but for hidden ones and for catchfm's own output."""
    if _source(data) == "simulated":
        if data.path:
            raise UserError("data.path is set but data.source is simulated: name the source, as in data.source=meds.")
        return []
    if not data.path:
        raise UserError(f"data.source={data.source} needs data.path, the folder or file that holds the records.")
    root, cache = Path(data.path).expanduser(), Path(data.cache).expanduser().resolve()
    if not root.exists():
        raise UserError(f"data.path {root} does not exist.")
    files = [root] if root.is_file() else []
    for parent, folders, names in os.walk(root, followlinks=True, onerror=_unreadable if root.is_dir() else None):
        below = [Path(parent, name) for name in folders if not name.startswith((".", "__MACOSX"))]
        folders[:] = [path.name for path in below if path.resolve() != cache and not _is_output(path)]
        files += [Path(parent, name) for name in names if not name.startswith((".", "~$"))]
    # A file that two links lead to is read once.
    return sorted({file.resolve(): file for file in sorted(files, reverse=True)}.values())


def _is_output(folder: Path) -> bool:
    return (folder / "metadata" / "catchfm.json").exists() or (folder / storage.RUN_MARKER).exists()


def _unreadable(error: OSError) -> None:
    raise UserError(f"The folder {error.filename} cannot be read ({error.strerror}): check its permissions.")
