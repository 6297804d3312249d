"""A recipe's tables to a dataset: find the files, stage them, query them, and group the events by patient."""

import glob
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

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
from catchfm.sources.tables.recipe import PEOPLE, Recipe, load_recipe
from catchfm.sources.tables.staging import stage, staged_schema

_READER_GB = 0.4


def read_tables(data: DataConfig, root: Path, paths: list[Path], people_paths: list[Path], dataset: Dataset) -> None:
    recipe = load_recipe(data)
    dataset.simulated = recipe.simulated
    dataset.shifted_dates = recipe.shifted_dates
    dataset.outcomes_from = recipe.outcomes_from
    dataset.distinct = recipe.distinct
    files = _files(root, paths, recipe, data.values, dataset)
    if data.people:
        files[PEOPLE] = _people_files(Path(data.people).expanduser(), people_paths, recipe)
    person_columns = people.person_columns(recipe, files, dataset)
    with TemporaryDirectory(dir=dataset.folder, prefix=".staged-") as temporary:
        scratch = Path(temporary)
        # The views come first, so that a mistake in a recipe shows before hours of reading.
        with connect(scratch, data.memory_gb, confined=True) as db, _explained(data):
            db.execute("SET preserve_insertion_order = false")
            folders = _define_views(db, recipe, scratch)
            _stage(files, folders, recipe, data, dataset)
            present = [name for name in files if files[name] and recipe.tables[name].has_patients]
            _identify(db, present, recipe, dataset)
            people.write_people(db, person_columns.reported, dataset)
            rows = _events(db, present, recipe, person_columns.attributes, data.values, dataset)
            dataset.write_events(by_patient(rows, scratch, dataset.codebook.codes))
            db.register("used", pa.table({"code": list({*dataset.codebook.written, *dataset.codebook.codes})}))
            for query in recipe.dictionary:
                for batch in batches(db, f"SELECT * FROM ({query}) WHERE code IN (SELECT code FROM used) ORDER BY ALL"):
                    dataset.codebook.annotate(batch.to_pylist())


def _files(root: Path, paths: list[Path], recipe: Recipe, with_values: bool, dataset: Dataset) -> dict[str, list[File]]:
    tables = {name: table for name, table in recipe.tables.items() if name != PEOPLE}
    files, unused = find_files(root, paths, tables)
    for name, table in tables.items():
        children = [child for child, other in tables.items() if other.parent == name and files[child]]
        if not files[name] and (table.required or children):
            needed_by = f", which {children[0]} needs" if children else ""
            raise UserError(f"{root} has no file of the table {name}{needed_by}: add it, or check data.source.")
    coded = [name for name, table in tables.items() if table.codes]
    if not any(files[name] for name in coded):
        raise UserError(f"{root} has no file of the tables {', '.join(coded)}: check data.path and data.source.")
    if absent := [name for name in files if not files[name]]:
        dataset.notes.append(f"No file was found for: {', '.join(absent)}.")
    if unused:
        more = f" and {len(unused) - 3:,} more" if len(unused) > 3 else ""
        dataset.notes.append(f"Not read, as the recipe has no table of that name: {', '.join(unused[:3])}{more}.")
    return {name: [] if tables[name].for_values and not with_values else found for name, found in files.items()}


def _people_files(root: Path, paths: list[Path], recipe: Recipe) -> list[File]:
    files = find_files(root, paths, {PEOPLE: recipe.tables[PEOPLE]})[0][PEOPLE]
    if not files:
        raise UserError(f"data.people {root} holds no CSV or Parquet file.")
    people.share_columns(recipe, files[0])
    return files


def _define_views(db: Connection, recipe: Recipe, scratch: Path) -> dict[str, Path]:
    """Each table is a view of a folder, which starts with an empty file that gives its columns."""
    db.execute(queries.SUBJECT_ID)
    looked_up = {lookup.table for table in recipe.tables.values() for lookup in table.lookups.values()}
    folders = {name: scratch / str(number) for number, name in enumerate(recipe.tables)}
    for name, table in recipe.tables.items():
        folders[name].mkdir()
        pq.write_table(staged_schema(table).empty_table(), folders[name] / "columns.parquet")
        staged = queries.literal(glob.escape(str(folders[name].resolve())) + "/*.parquet")
        db.execute(f"CREATE VIEW {queries.name(name)} AS FROM read_parquet({staged}, hive_partitioning = false)")
        db.execute(queries.rows_view(name, recipe))
        if table.key:
            db.execute(queries.by_key_view(name, table.columns if name in looked_up else []))
    return folders


def _stage(
    files: dict[str, list[File]], folders: dict[str, Path], recipe: Recipe, data: DataConfig, dataset: Dataset
) -> None:
    jobs = [(name, file) for name in files for file in files[name]]
    stop = Event()
    pool = ThreadPoolExecutor(max(1, min(pa.cpu_count(), int(data.memory_gb / _READER_GB))))
    try:
        staged = [
            pool.submit(stage, file, name, recipe, data.drop_bad_dates, folders[name] / f"{number}.parquet", stop)
            for number, (name, file) in enumerate(jobs)
        ]
        with progress("Reading files", sum(file.path.stat().st_size for _, file in jobs)) as advance:
            for (name, file), job in zip(jobs, staged, strict=True):
                tally, bad_dates = job.result()
                if recipe.tables[name].has_patients:
                    dataset.account.setdefault(f"{name} rows", Tally()).add(tally)
                for column in bad_dates.keys() & recipe.tables[name].partial_dates:
                    dataset.notes.append(
                        f"{bad_dates[column]:,} bad date(s) in {column} of {file.name} were left empty."
                    )
                advance(file.path.stat().st_size)
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def _identify(db: Connection, present: list[str], recipe: Recipe, dataset: Dataset) -> None:
    with_ids = [name for name in present if recipe.tables[name].subject_id]
    if PEOPLE in with_ids:
        people.check_people_match(db, [name for name in with_ids if name != PEOPLE], dataset)
    query = queries.source_ids(with_ids)
    ids = dataset.source_ids = db.sql(query).to_arrow_table()
    if len(ids["subject_id"].unique()) < len(ids):
        raise UserError("Two patient IDs map to the same integer: replace the IDs with integers of your own.")
    if names := [name for name in present if recipe.tables[name].split]:
        rows = " UNION ALL ".join(f"FROM ({queries.facts(name, 'split')})" for name in names)
        splits = db.sql(f"SELECT _subject_id AS subject_id, fact AS split FROM ({rows})").to_arrow_table()
        dataset.splits = checked_splits(splits, f"Table {names[0]}") if len(splits) else None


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
