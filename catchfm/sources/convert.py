"""Any source to a MEDS dataset, in a folder of the user's or in the cache."""

import os
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from catchfm.base import recipes, storage, urls
from catchfm.base.cache import mention_unused
from catchfm.base.ranks import detect_launch
from catchfm.base.readings import read_once
from catchfm.base.schema import Role, keys_with, typed_date
from catchfm.errors import UserError
from catchfm.sources.attributes import Attributes
from catchfm.sources.buckets import Bucket, find_buckets, on_disk
from catchfm.sources.codebook import Codebook
from catchfm.sources.config import DataConfig
from catchfm.sources.dataset import Dataset
from catchfm.sources.events import Events
from catchfm.sources.meds import read_meds

_LOG_SUFFIXES = {".log", ".out", ".err"}  # this command's own output may be going to such a file


def convert(data: DataConfig, out: Path) -> Events:
    """Write the source's events to `out`, which appears only when it is whole."""
    files = _inputs(data)
    target = out.resolve()
    taken = UserError(f"{out} exists and is not an empty folder: remove it, or set out to another folder.")
    with storage.taking_turns(target):
        if out.is_file() or (out.is_dir() and any(out.iterdir())):
            raise taken
        try:
            with storage.atomic(target, folder=True) as partial:
                _build(data, files, find_buckets(data), partial)
        except FileExistsError:
            raise taken from None
    return Events(out)


def load_events(data: DataConfig) -> Events:
    """The source's events from the cache, converted first if the inputs, the settings or this code have changed."""
    files = _inputs(data)
    ignored = Role.HOW_ONLY | Role.AFTER_CONVERSION | Role.BY_CONTENT
    if _source(data) != "simulated":
        ignored |= Role.SIMULATOR
    settings = asdict(data) | {"source": Path(data.source).stem} | dict.fromkeys(keys_with(DataConfig, ignored))
    atc_table = Path(data.atc_table).expanduser() if data.atc_table else None
    people = _people_files(data)
    buckets = find_buckets(data)
    cache = Path(data.cache).expanduser()

    def content() -> list[str]:
        given = [(data.path, files), (data.people, people)]
        return [storage.content_digest(Path(root or "").expanduser(), found) for root, found in given]

    stamps = _stamps(files + people)
    digests = content()
    key = (
        {name: repr(value) for name, value in settings.items()},
        [file.read_bytes() for file in (recipes.locate("source", data.source), *recipes.shipped("source").values())],
        digests,
        {name: bucket.digest for name, bucket in buckets.items()},
        storage.content_digest(atc_table, [atc_table]) if atc_table else None,
        storage.code_digest(Path(__file__).parent),
    )
    if data.is_database:
        reading = storage.digest(key, data.path, data.schema, data.tables, data.people, cache.resolve())
        return Events(read_once(reading, lambda: _cached_database(data, buckets, key)))

    def build(folder: Path) -> None:
        _build(data, files, buckets, folder)
        if _stamps(files + people) != stamps and content() != digests:
            raise UserError("A file at data.path changed while it was read: run the command again once it is whole.")

    return Events(_cached(data, key, build))


def _cached(data: DataConfig, key: object, build: Callable[[Path], None]) -> Path:
    """New events are what leaves older ones behind, so those are mentioned then."""
    cache = Path(data.cache).expanduser()
    place = data.path if not data.path or urls.scheme(data.path) else Path(data.path).expanduser().resolve()

    def build_and_mention(folder: Path) -> None:
        build(folder)
        mention_unused(cache)

    return storage.cached(cache, "events", key, build_and_mention, f"{Path(data.source).stem} {place or ''}".strip())


def _cached_database(data: DataConfig, buckets: dict[str, Bucket], key: object) -> Path:
    """Nothing cheaper than its rows shows that a database is unchanged, so they are read, and are part of the key."""
    from catchfm.sources.tables.source import staged_tables

    if (launch := detect_launch()) and launch.processes > 1:
        raise UserError(
            f"Each process of {launch.launcher} would read the database at another moment: "
            "run catchfm convert first, and give its folder as data.path with data.source=meds."
        )
    with storage.temporary(Path(data.cache).expanduser()) as scratch, on_disk(data, buckets) as local:
        dataset = _new_dataset(data, scratch)
        with staged_tables(local, Path(), [], _people_files(local), dataset) as tables:

            def build(folder: Path) -> None:
                tables.write_events()
                _finish(data, dataset)
                for part in scratch.glob("[!.]*"):
                    part.rename(folder / part.name)

            return _cached(data, (key, tables.digest()), build)


def _stamps(files: list[Path]) -> list[tuple[int, int]]:
    """These change with any write to a file that could be records, even one that puts its size and time back."""
    stats = (file.stat() for file in files if file.suffix not in _LOG_SUFFIXES and file.is_file())
    return [(stat.st_ino, stat.st_ctime_ns) for stat in stats]


def _build(data: DataConfig, files: list[Path], buckets: dict[str, Bucket], folder: Path) -> None:
    if buckets:
        with on_disk(data, buckets, _is_read(data)) as local:
            return _build(local, _inputs(local), {}, folder)
    source = _source(data)
    root = Path(data.path or "").expanduser()
    dataset = _new_dataset(data, folder)
    if source == "simulated":
        from catchfm.sources.simulated import read_simulated

        read_simulated(data, dataset)
    elif source == "meds":
        read_meds(data, root, files, dataset)
    else:
        from catchfm.sources.tables.source import staged_tables

        with staged_tables(data, root, files, _people_files(data), dataset) as tables:
            tables.write_events()
    _finish(data, dataset)


def _is_read(data: DataConfig) -> Callable[[str], bool]:
    """Whether the source may open the file of some name below data.path."""
    if _source(data) == "meds":
        return lambda name: name.startswith(("data/", "metadata/"))
    from catchfm.sources.tables.files import table_of
    from catchfm.sources.tables.recipe import PEOPLE, load_recipe

    tables = {name: table for name, table in load_recipe(data).tables.items() if name != PEOPLE}
    return lambda name: name.lower().endswith(".zip") or table_of(name, tables) is not None


def _new_dataset(data: DataConfig, folder: Path) -> Dataset:
    codebook = Codebook(_atc(data), data.systems, data.system)
    dataset = Dataset(folder, Path(data.source).stem, codebook, Attributes(data.attributes, data.values))
    if data.distinct is not None:
        dataset.distinct = data.distinct
    return dataset


def _finish(data: DataConfig, dataset: Dataset) -> None:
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
    """The files at data.path, without those of data.people."""
    people = {file.resolve() for file in _people_files(data)}
    if _source(data) == "simulated":
        if data.path:
            raise UserError("data.path is set but data.source is simulated: name the source, as in data.source=meds.")
        return []
    if not data.path:
        raise UserError(f"data.source={data.source} needs data.path, the folder or file that holds the records.")
    if data.is_database and _source(data) == "meds":
        raise UserError("data.source=meds reads files: for a table of events in a database, set data.source=table.")
    return [file for file in _files_at(data, "path") if file.resolve() not in people]


def _people_files(data: DataConfig) -> list[Path]:
    if data.people and _source(data) in ("simulated", "meds"):
        raise UserError(f"data.people is for tables and recipes, and data.source is {data.source}: leave it out.")
    if data.is_database and data.people_table:
        return []
    if urls.scheme(data.people) not in (None, "s3"):
        raise UserError("data.people must be a file or a folder, or table://NAME where data.path is a database.")
    return _files_at(data, "people") if data.people else []


def _files_at(data: DataConfig, key: str) -> list[Path]:
    """Every local file at that key's path, but for other programs' leftovers and for catchfm's own output."""
    if urls.scheme(getattr(data, key)):
        return []
    root = Path(getattr(data, key)).expanduser()
    cache = Path(data.cache).expanduser().resolve()
    if not root.exists():
        advice = f" For a table of the database, write table://{root}." if data.is_database else ""
        raise UserError(f"data.{key} {root} does not exist.{advice}")
    files = [root] if root.is_file() else []
    for parent, folders, names in os.walk(root, followlinks=True, onerror=_unreadable if root.is_dir() else None):
        below = [Path(parent, name) for name in folders if not storage.is_leftover(name)]
        folders[:] = [path.name for path in below if path.resolve() != cache and not _is_output(path)]
        files += [Path(parent, name) for name in names if not storage.is_leftover(name)]
    # A file that two links lead to is read once.
    return sorted({file.resolve(): file for file in sorted(files, reverse=True)}.values())


def _is_output(folder: Path) -> bool:
    return (folder / "metadata" / "catchfm.json").exists() or (folder / storage.RUN_MARKER).exists()


def _unreadable(error: OSError) -> None:
    raise UserError(f"The folder {error.filename} cannot be read ({error.strerror}): check its permissions.")
