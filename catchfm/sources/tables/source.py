"""A recipe's tables to a dataset: find the files, stage them, query them, and group the events by patient."""

import glob
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from catchfm.base import storage
from catchfm.base.database import connect
from catchfm.base.progress import progress
from catchfm.errors import FULL_DISK, UserError, is_full_disk
from catchfm.sources.account import Tally
from catchfm.sources.config import DataConfig
from catchfm.sources.dataset import Dataset
from catchfm.sources.rows import Rows, by_patient
from catchfm.sources.splits import checked_splits
from catchfm.sources.tables import people, queries
from catchfm.sources.tables.extract import Connection, batches, table_events
from catchfm.sources.tables.files import File, find_files
from catchfm.sources.tables.recipe import PEOPLE, Recipe, TableSpec, load_recipe
from catchfm.sources.tables.staging import stage, staged_schema
from catchfm.sources.tables.warehouse import Warehouse

_READER_GB = 0.4


@dataclass(frozen=True)
class Staged:
    """The columns that the recipe reads, copied from the source."""

    digest: Callable[[], str]  # of all that the events will be made from
    write_events: Callable[[], None]


@contextmanager
def staged_tables(
    data: DataConfig, root: Path, paths: list[Path], people_paths: list[Path], dataset: Dataset
) -> Iterator[Staged]:
    """From the database at data.path, or else from these files below `root`."""
    recipe = load_recipe(data)
    dataset.simulated = recipe.simulated
    dataset.shifted_dates = recipe.shifted_dates
    dataset.outcomes_from = recipe.outcomes_from
    dataset.distinct = recipe.distinct
    with ExitStack() as stack:
        warehouse = stack.enter_context(closing(Warehouse(data))) if data.is_database else None
        files = _inputs(data, warehouse, root, paths, people_paths, recipe, dataset)
        person_columns = people.person_columns(recipe, files, dataset)
        scratch = Path(stack.enter_context(TemporaryDirectory(dir=dataset.folder, prefix=".staged-")))
        db = stack.enter_context(connect(scratch, data.memory_gb, confined=True))
        # The views come first, so that a mistake in a recipe shows before hours of reading.
        with _explained(data):
            db.execute("SET preserve_insertion_order = false")
            folders = _define_views(db, recipe, scratch)
            with warehouse.snapshot(list(chain(*files.values()))) if warehouse else nullcontext():
                empty = _stage(files, folders, recipe, data, dataset)
            for name, folder in folders.items():
                _view_staged(db, name, folder, empty[name])

        def digest() -> str:
            content = storage.content_digest(scratch, sorted(scratch.glob("*/*.parquet")))
            return storage.digest(content, repr(person_columns), repr(dataset.account), dataset.notes)

        def write_events() -> None:
            with _explained(data), closing(db):
                present = [name for name in files if files[name] and recipe.tables[name].has_patients]
                _identify(db, present, recipe, dataset)
                people.write_people(db, person_columns.reported, dataset)
                rows = _events(db, present, recipe, person_columns.attributes, data.values, dataset)
                dataset.write_events(by_patient(rows, scratch, dataset.codebook.codes))
                _annotate(db, recipe, dataset)

        yield Staged(digest, write_events)


def _inputs(
    data: DataConfig,
    warehouse: Warehouse | None,
    root: Path,
    paths: list[Path],
    people_paths: list[Path],
    recipe: Recipe,
    dataset: Dataset,
) -> dict[str, list[File]]:
    """The files or relations of each of the recipe's tables."""
    tables = {name: table for name, table in recipe.tables.items() if name != PEOPLE}
    members: list[File] = []
    if warehouse:
        files, members, unused = warehouse.find(tables)
        _require_tables(files, tables, f"{data.path} has nothing, in data.schema,")
    else:
        files, unused = find_files(root, paths, tables)
        _require_tables(files, tables, f"{root} has no file")
    if absent := [name for name in files if not files[name]]:
        dataset.notes.append(f"No {'table' if warehouse else 'file'} was found for: {', '.join(absent)}.")
    if unused:
        more = f" and {len(unused) - 3:,} more" if len(unused) > 3 else ""
        dataset.notes.append(f"Not read, as the recipe has no table of that name: {', '.join(unused[:3])}{more}.")
    files = {name: [] if tables[name].for_values and not data.values else found for name, found in files.items()}
    if data.people:
        files[PEOPLE] = members or _people_files(Path(data.people).expanduser(), people_paths, recipe)
        people.share_columns(recipe, files[PEOPLE][0])
    return files


def _require_tables(files: dict[str, list[File]], tables: dict[str, TableSpec], lack: str) -> None:
    for name, table in tables.items():
        children = [child for child, other in tables.items() if other.parent == name and files[child]]
        if not files[name] and (table.required or children):
            needed_by = f", which {children[0]} needs" if children else ""
            raise UserError(f"{lack} of the table {name}{needed_by}: add it, or check data.source.")
    coded = [name for name, table in tables.items() if table.codes]
    if not any(files[name] for name in coded):
        raise UserError(f"{lack} of the tables {', '.join(coded)}: check data.path and data.source.")


def _people_files(root: Path, paths: list[Path], recipe: Recipe) -> list[File]:
    files = find_files(root, paths, {PEOPLE: recipe.tables[PEOPLE]})[0][PEOPLE]
    if not files:
        raise UserError(f"data.people {root} holds no CSV or Parquet file.")
    return files


def _define_views(db: Connection, recipe: Recipe, scratch: Path) -> dict[str, Path]:
    """Each table is a view of a folder, which starts with an empty file that gives its columns."""
    db.execute(queries.SUBJECT_ID)
    looked_up = {lookup.table for table in recipe.tables.values() for lookup in table.lookups.values()}
    folders = {name: scratch / str(number) for number, name in enumerate(recipe.tables)}
    for name, table in recipe.tables.items():
        folders[name].mkdir()
        pq.write_table(staged_schema(table).empty_table(), folders[name] / "columns.parquet")
        _view_staged(db, name, folders[name], [])
        db.execute(queries.rows_view(name, recipe))
        db.execute(queries.ids_view(name, recipe))
        if table.key:
            db.execute(queries.by_key_view(name, table.columns if name in looked_up else []))
    return folders


def _view_staged(db: Connection, name: str, folder: Path, empty: list[pa.Field]) -> None:
    kinds = {column.name: "VARCHAR" if column.type == pa.string() else "TIMESTAMP" for column in empty}
    db.execute(queries.staged_view(name, glob.escape(str(folder.resolve())) + "/*.parquet", kinds))


def _stage(
    files: dict[str, list[File]], folders: dict[str, Path], recipe: Recipe, data: DataConfig, dataset: Dataset
) -> dict[str, list[pa.Field]]:
    """Returns each table's empty columns."""
    empty = {name: list(staged_schema(table)) for name, table in recipe.tables.items()}
    jobs = [(name, file) for name in files for file in files[name]]
    stop = Event()
    readers = 1 if data.is_database else max(1, min(pa.cpu_count(), int(data.memory_gb / _READER_GB)))
    pool = ThreadPoolExecutor(readers)
    try:
        staged = [
            pool.submit(stage, file, name, recipe, data.drop_bad_dates, folders[name] / f"{number}.parquet", stop)
            for number, (name, file) in enumerate(jobs)
        ]
        with progress(
            "Reading tables" if data.is_database else "Reading files", sum(file.size for _, file in jobs)
        ) as advance:
            for (name, file), job in zip(jobs, staged, strict=True):
                tally, bad_dates, filled = job.result()
                empty[name] = [column for column in empty[name] if column.name not in filled]
                if recipe.tables[name].has_patients:
                    dataset.account.setdefault(f"{name} rows", Tally()).add(tally)
                for column in bad_dates.keys() & recipe.tables[name].partial_dates:
                    dataset.notes.append(
                        f"{bad_dates[column]:,} bad date(s) in {column} of {file.name} were left empty."
                    )
                advance(file.size)
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
    return empty


def _identify(db: Connection, present: list[str], recipe: Recipe, dataset: Dataset) -> None:
    with_ids = [name for name in present if recipe.tables[name].subject_id]
    if PEOPLE in with_ids:
        people.check_people_match(db, [name for name in with_ids if name != PEOPLE], dataset)
    db.execute(f"CREATE TABLE _ids AS {queries.source_ids(with_ids)}")
    ids = dataset.source_ids = db.table("_ids").to_arrow_table()
    if len(ids["subject_id"].unique()) < len(ids):
        raise UserError("Two patient IDs map to the same integer: replace the IDs with integers of your own.")
    coded = [name for name in with_ids if recipe.tables[name].codes]
    if coded and len(pc.utf8_upper(pc.utf8_ltrim(ids["source_id"], "0")).unique()) < len(ids):
        for name in with_ids:
            if recipe.tables[name].birth and name not in (PEOPLE, *coded):
                people.require_ids_spelt_alike(db, name, coded)
    if names := [name for name in present if recipe.tables[name].split]:
        rows = " UNION ALL ".join(f"FROM ({queries.facts(name, recipe.tables[name], 'split')})" for name in names)
        splits = db.sql(f"SELECT _subject_id AS subject_id, fact AS split FROM ({rows})").to_arrow_table()
        dataset.splits = checked_splits(splits, f"Table {names[0]}") if len(splits) else None


def _annotate(db: Connection, recipe: Recipe, dataset: Dataset) -> None:
    db.register("used", pa.table({"code": list({*dataset.codebook.written, *dataset.codebook.codes})}))
    for query in recipe.dictionary:
        for batch in batches(db, f"SELECT * FROM ({query}) WHERE code IN (SELECT code FROM used) ORDER BY ALL"):
            dataset.codebook.annotate(batch.to_pylist())


def _events(
    db: Connection,
    present: list[str],
    recipe: Recipe,
    attributes: dict[str, dict[str, str]],
    with_values: bool,
    dataset: Dataset,
) -> Iterator[Rows]:
    for name in present:
        yield from table_events(db, name, recipe, with_values, dataset)
        yield from people.attribute_events(db, name, attributes.get(name, {}), recipe, dataset)


@contextmanager
def _explained(data: DataConfig) -> Iterator[None]:
    """Only the messages of DuckDB that come before any row is read are safe to show."""
    try:
        yield
    except (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException) as error:
        raise UserError(f"The SQL in the recipe {data.source} is wrong: {str(error).splitlines()[0]}") from None
    except (duckdb.Error, OSError, pa.ArrowException) as error:
        if "Out of Memory" in str(error):
            raise UserError(f"data.memory_gb={data.memory_gb} is too little for these tables: raise it.") from None
        if is_full_disk(error):
            raise UserError(FULL_DISK) from None
        raise UserError(
            f"The SQL in the recipe {data.source} failed on the data ({type(error).__name__}): "
            "list date columns under dates, and use try_cast for numbers."
        ) from None
