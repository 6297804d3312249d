"""A recipe's tables to a dataset: find the files, stage them, query them, and group the events by patient."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from catchfm.base import digests
from catchfm.base.partitions import Work
from catchfm.errors import UserError
from catchfm.sources.attributes import Attributes
from catchfm.sources.config import DataConfig
from catchfm.sources.dataset import Dataset
from catchfm.sources.encoder import Encoder
from catchfm.sources.rows import Rows
from catchfm.sources.splits import checked_splits
from catchfm.sources.tables import people, queries
from catchfm.sources.tables.extract import TablePlan, batches, plan_table, table_events
from catchfm.sources.tables.files import File, find_files
from catchfm.sources.tables.recipe import PEOPLE, Recipe, TableSpec, load_recipe
from catchfm.sources.tables.staged import Connection, Slice, StagedTables, define_ids, explained
from catchfm.sources.tables.staging import StagedFile, stage
from catchfm.sources.tables.warehouse import Warehouse

_READER_GB = 0.4
_STAGED = "staged.parquet"
_IDS = "ids.parquet"


@dataclass(frozen=True)
class Staged:
    """The columns that the recipe reads, copied from the source."""

    digest: Callable[[], str]  # of all that the events will be made from
    write_events: Callable[[Work], None]


@contextmanager
def staged_tables(
    data: DataConfig, root: Path, paths: list[Path], people_paths: list[Path], dataset: Dataset, reading: Work
) -> Iterator[Staged]:
    """From the database at data.path, or else from these files below `root`."""
    recipe = load_recipe(data)
    dataset.simulated = recipe.simulated
    dataset.shifted_dates = recipe.shifted_dates
    dataset.outcomes_from = recipe.outcomes_from
    dataset.distinct = recipe.distinct
    with ExitStack() as stack:
        warehouse = stack.enter_context(closing(Warehouse(data))) if data.is_database else None
        files = _inputs(data, warehouse, root, paths, people_paths, recipe, dataset.notes)
        person_columns = people.person_columns(recipe, files, dataset.attributes)
        tables = StagedTables(recipe, data, reading.files)
        tables.write_columns()
        # The views come first, so that a mistake in a recipe shows before hours of reading.
        db = stack.enter_context(tables.kept_open())
        with warehouse.snapshot(list(chain(*files.values()))) if warehouse else nullcontext():
            _stage(db, files, tables, dataset, reading)

        def digest() -> str:
            content = digests.content_digest(reading.files, chain(*tables.files.values()))
            return digests.digest(content, repr(person_columns), repr(dataset.account), dataset.notes)

        def write_events(work: Work) -> None:
            present = [name for name in files if files[name] and recipe.tables[name].has_patients]
            pieces = tables.pieces(present)
            with explained(data):
                listing = replace(reading, scheduler=work.scheduler)
                ids = [
                    part.folder / _IDS for part in listing.map("Listing patients", partial(_list_ids, tables), pieces)
                ]
                define_ids(db, ids)
                _identify(db, present, recipe, dataset)
                people.write_people(db, person_columns.reported, dataset)
                plans = {
                    name: plan_table(db, name, recipe, person_columns.attributes.get(name, {}), data.values, dataset)
                    for name in present
                }
                read = partial(_events, tables, plans)
                dataset.written = dataset.partitioner(work).by_hash(read, list(zip(pieces, ids, strict=True)))
                _annotate(db, recipe, dataset)

        yield Staged(digest, write_events)


def check_openings(data: DataConfig, root: Path, paths: list[Path], people_paths: list[Path]) -> None:
    """Refuse what the recipe, the files' names and the start of each table's first file show to be wrong."""
    recipe = load_recipe(data)
    files = _inputs(data, None, root, paths, people_paths, recipe, [])
    people.person_columns(recipe, files, Attributes(data.attributes, data.values))
    for name in filter(files.get, files):
        with explained(data):
            stage(files[name][0], name, recipe, data.drop_bad_dates, pa.MockOutputStream(), opening_only=True)


def _inputs(
    data: DataConfig,
    warehouse: Warehouse | None,
    root: Path,
    paths: list[Path],
    people_paths: list[Path],
    recipe: Recipe,
    notes: list[str],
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
        notes.append(f"No {'table' if warehouse else 'file'} was found for: {', '.join(absent)}.")
    if unused:
        more = f" and {len(unused) - 3:,} more" if len(unused) > 3 else ""
        notes.append(f"Not read, as the recipe has no table of that name: {', '.join(unused[:3])}{more}.")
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


def _stage(db: Connection, files: dict[str, list[File]], tables: StagedTables, dataset: Dataset, work: Work) -> None:
    data = tables.data
    jobs = [(name, file) for name in files for file in files[name]]
    readers = 1 if data.is_database else max(1, min(pa.cpu_count(), int(data.memory_gb / _READER_GB)))
    label = "Reading tables" if data.is_database else "Reading files"
    parts = work.map(label, partial(_stage_file, tables.recipe, data), jobs, readers)
    for (name, file), part in zip(jobs, parts, strict=True):
        tally, bad_dates, filled = part.result()
        table = tables.recipe.tables[name]
        tables.files.setdefault(name, {})[part.folder / _STAGED] = tally.read - tally.dropped.total()
        tables.filled.setdefault(name, set()).update(filled)
        if table.has_patients:
            dataset.line(f"{name} rows").add(tally)
        for column in bad_dates.keys() & table.partial_dates:
            dataset.notes.append(f"{bad_dates[column]:,} bad date(s) in {column} of {file.name} were left empty.")
    for name in tables.files:
        tables.define(db, name)


def _stage_file(recipe: Recipe, data: DataConfig, job: tuple[str, File], folder: Path) -> StagedFile:
    name, file = job
    with explained(data):
        return stage(file, name, recipe, data.drop_bad_dates, folder / _STAGED)


def _identify(db: Connection, present: list[str], recipe: Recipe, dataset: Dataset) -> None:
    with_ids = [name for name in present if recipe.tables[name].subject_id]
    if PEOPLE in with_ids:
        people.check_people_match(db, [name for name in with_ids if name != PEOPLE], dataset)
    ids = dataset.source_ids = db.sql(queries.source_ids(with_ids)).to_arrow_table()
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


def _list_ids(tables: StagedTables, piece: list[Slice], folder: Path) -> None:
    selects = [
        queries.list_ids(each.table, each.where) for each in piece if tables.recipe.tables[each.table].subject_id
    ]
    with tables.connected() as db:
        none = "SELECT '' AS listed_in, 0::BIGINT AS subject_id, '' AS source_id WHERE false"
        pq.write_table(db.sql(" UNION ALL ".join(selects or [none])).to_arrow_table(), folder / _IDS)


def _events(
    tables: StagedTables, plans: dict[str, TablePlan], piece: tuple[list[Slice], Path], encoder: Encoder
) -> Iterator[Rows]:
    slices, ids = piece
    with tables.connected() as db:
        define_ids(db, [ids])
        for each in slices:
            plan = plans[each.table]
            yield from table_events(db, each, tables.recipe, plan, encoder)
            if each.is_first:
                yield from people.attribute_events(db, each.table, plan.attributes, tables.recipe, encoder)
