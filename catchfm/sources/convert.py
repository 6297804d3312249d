"""Any source to a MEDS dataset, in a folder of the user's or in the cache."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

from catchfm.base import digests, entries, recipes, storage, urls
from catchfm.base.cache import mention_unused
from catchfm.base.partitions import UNFINISHED, Work, resumable, temporary_work
from catchfm.base.ranks import detect_launch
from catchfm.base.readings import read_once
from catchfm.base.schema import Role, keys_with, typed_date
from catchfm.errors import UserError
from catchfm.sources.attributes import Attributes
from catchfm.sources.buckets import Bucket, find_buckets, on_disk
from catchfm.sources.codebook import Codebook
from catchfm.sources.config import PREPARED, DataConfig
from catchfm.sources.dataset import Dataset
from catchfm.sources.events import Events
from catchfm.sources.inputs import input_files, people_files, source_kind
from catchfm.sources.meds import read_meds
from catchfm.sources.prepared import open_export

_LOG_SUFFIXES = {".log", ".out", ".err"}  # this command's own output may be going to such a file


def convert(data: DataConfig, out: Path) -> Events:
    """Write the source's events to `out`, which appears only when it is whole."""
    if data.source == PREPARED:
        raise UserError("Prepared data is already converted: its folder events-* is a MEDS dataset.")
    files = input_files(data)
    target = out.resolve()
    with storage.taking_turns(target):
        storage.require_new_folder(out, "out")
        buckets = find_buckets(data)
        unfinished_here = partial(resumable, target.with_name(f".{target.name}.unfinished"), scheduler=data.scheduler)
        with storage.atomic(target, folder=True) as folder:
            if data.is_database:
                with _staged_database(data, buckets, folder) as staged:
                    staged.finish(unfinished_here((_settings_key(data, buckets), staged.digest())))
            else:
                stamps = _stamps(files + people_files(data))
                with unfinished_here((_settings_key(data, buckets), files, stamps)) as work:
                    _build(data, files, buckets, folder, work)
    return Events(out)


def load_events(data: DataConfig) -> Events:
    """The source's events from the cache, converted first if the inputs, the settings or this code have changed."""
    if data.source == PREPARED:
        return open_export(data).events
    files = input_files(data)
    people = people_files(data)
    buckets = find_buckets(data)

    def content() -> list[str]:
        given = [(data.path, files), (data.people, people)]
        return [digests.content_digest(Path(root or "").expanduser(), found) for root, found in given]

    stamps = _stamps(files + people)
    read = content()
    key = _settings_key(data, buckets), read
    if data.is_database:
        reading = digests.digest(key, data.path, data.schema, data.tables, data.people, data.cache_folder.resolve())
        return Events(read_once(reading, lambda: _cached_database(data, buckets, key)))

    def build(folder: Path) -> None:
        with _unfinished(data, key, stamps) as work:
            _build(data, files, buckets, folder, work)
            if _stamps(files + people) != stamps and content() != read:
                raise UserError(
                    "A file at data.path changed while it was read: run the command again once it is whole."
                )

    return Events(_cached(data, key, build))


def _settings_key(data: DataConfig, buckets: dict[str, Bucket]) -> object:
    """All that decides the events, but for the records in local files or a database."""
    ignored = Role.HOW_ONLY | Role.AFTER_CONVERSION | Role.BY_CONTENT
    if source_kind(data) != "simulated":
        ignored |= Role.SIMULATOR
    settings = asdict(data) | {"source": Path(data.source).stem} | dict.fromkeys(keys_with(DataConfig, ignored))
    atc_table = Path(data.atc_table).expanduser() if data.atc_table else None
    return (
        {name: repr(value) for name, value in settings.items()},
        recipes.locate("source", data.source).read_bytes() if source_kind(data) == "recipe" else None,
        {name: bucket.digest for name, bucket in buckets.items()},
        digests.content_digest(atc_table, [atc_table]) if atc_table else None,
        digests.code_digest(Path(__file__).parent, *recipes.shipped("source").values()),
    )


def _described(data: DataConfig) -> str:
    place = data.path if not data.path or urls.scheme(data.path) else Path(data.path).expanduser().resolve()
    return f"{Path(data.source).stem} {place or ''}".strip()


def _unfinished(data: DataConfig, key: object, stamps: object = None) -> AbstractContextManager[Work]:
    """Parts that were read from a file are kept only while nothing has touched that file."""
    folder = data.cache_folder / entries.entry_name(UNFINISHED, key)
    return resumable(folder, (key, stamps), data.scheduler, _described(data))


def _cached(data: DataConfig, key: object, build: Callable[[Path], None]) -> Path:
    """New events are what leaves older ones behind, so those are mentioned then."""

    def build_and_mention(folder: Path) -> None:
        build(folder)
        mention_unused(data.cache_folder)

    return entries.cached(data.cache_folder, "events", key, build_and_mention, _described(data))


def _cached_database(data: DataConfig, buckets: dict[str, Bucket], settings: object) -> Path:
    """Nothing cheaper than its rows shows that a database is unchanged, so they are read, and are part of the key."""
    if (launch := detect_launch()) and launch.processes > 1:
        raise UserError(
            f"Each process of {launch.launcher} would read the database at another moment: "
            "run catchfm convert first, and give its folder as data.path with data.source=meds."
        )
    with storage.temporary(data.cache_folder) as scratch, _staged_database(data, buckets, scratch) as staged:
        key = settings, staged.digest()

        def build(folder: Path) -> None:
            staged.finish(_unfinished(data, key))
            for part in scratch.glob("[!.]*"):
                part.rename(folder / part.name)

        return _cached(data, key, build)


class _StagedDatabase(NamedTuple):
    digest: Callable[[], str]
    finish: Callable[[AbstractContextManager[Work]], None]


@contextmanager
def _staged_database(data: DataConfig, buckets: dict[str, Bucket], folder: Path) -> Iterator[_StagedDatabase]:
    """One connection holds the snapshot, so this process does the reading, and a crash loses it."""
    from catchfm.sources.tables.source import staged_tables

    dataset = _new_dataset(data, folder)
    with (
        on_disk(data, buckets) as local,
        temporary_work(folder, scheduler=None) as reading,
        staged_tables(local, Path(), [], people_files(local), dataset, reading) as tables,
    ):

        def finish(writing: AbstractContextManager[Work]) -> None:
            with writing as work:
                tables.write_events(work)
                _finish(data, dataset)

        yield _StagedDatabase(tables.digest, finish)


def _stamps(files: list[Path]) -> list[tuple[int, int]]:
    """Of those that could be records."""
    return digests.stamps(file for file in files if file.suffix not in _LOG_SUFFIXES and file.is_file())


def _build(data: DataConfig, files: list[Path], buckets: dict[str, Bucket], folder: Path, work: Work) -> None:
    if buckets:
        with on_disk(data, buckets, _is_read(data)) as local:
            return _build(local, input_files(local), {}, folder, work)
    source = source_kind(data)
    root = Path(data.path or "").expanduser()
    dataset = _new_dataset(data, folder)
    if source == "simulated":
        from catchfm.sources.simulated import read_simulated

        read_simulated(data, dataset, work)
    elif source == "meds":
        read_meds(data, root, files, dataset, work)
    else:
        from catchfm.sources.tables.source import staged_tables

        with staged_tables(data, root, files, people_files(data), dataset, work) as tables:
            tables.write_events(work)
    _finish(data, dataset)


def _is_read(data: DataConfig) -> Callable[[str], bool]:
    """Whether the source may open the file of some name below data.path."""
    if source_kind(data) == "meds":
        return lambda name: name.startswith(("data/", "metadata/"))
    from catchfm.sources.tables.files import table_of
    from catchfm.sources.tables.recipe import PEOPLE, load_recipe

    tables = {name: table for name, table in load_recipe(data).tables.items() if name != PEOPLE}
    return lambda name: name.lower().endswith(".zip") or table_of(name, tables) is not None


def _new_dataset(data: DataConfig, folder: Path) -> Dataset:
    codebook = Codebook(_atc(data), data.systems, data.system)
    attributes = Attributes(data.attributes, data.values)
    name = Path(data.source).stem
    dataset = Dataset(codebook, attributes, folder=folder, name=name, partition_events=data.partition_events)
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
