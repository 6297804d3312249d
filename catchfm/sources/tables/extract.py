"""Runs a table's queries and turns their results into rows of events, counting what is dropped."""

from collections.abc import Iterator

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catchfm.errors import UserError
from catchfm.sources.account import Tally
from catchfm.sources.codebook import BORN, COVER_ENDS, COVER_STARTS, DIED
from catchfm.sources.dataset import Dataset
from catchfm.sources.notation import survey
from catchfm.sources.rows import Rows
from catchfm.sources.tables import queries
from catchfm.sources.tables.block import PIECE_ROWS, gathered
from catchfm.sources.tables.recipe import Recipe
from catchfm.sources.tables.statuses import qualified, qualified_by_result
from catchfm.sources.values import RESULT_COLUMNS, ValueReader

Connection = duckdb.DuckDBPyConnection


def table_events(db: Connection, name: str, recipe: Recipe, with_values: bool, dataset: Dataset) -> Iterator[Rows]:
    table = recipe.tables[name]
    yield from _records(db, name, recipe, with_values, dataset)
    for role, number in (("birth", BORN), ("death", DIED)):
        if getattr(table, role):
            for batch in batches(db, queries.facts(name, table, role)):
                codes = np.full(len(batch), number, np.int32)
                yield Rows.of(batch["_subject_id"], batch["fact"], codes, batch["votes"])
    if table.sex:
        for batch in batches(db, queries.facts(name, table, "sex")):
            sexes = dataset.codebook.encode(_sexes(batch["fact"], name, recipe))
            yield Rows.of(batch["_subject_id"], pa.nulls(len(batch)), sexes, batch["votes"])
    if table.covered_from:
        yield from _coverage(db, name, dataset)


def batches(db: Connection, query: str) -> Iterator[pa.RecordBatch]:
    yield from gathered(db.sql(query).to_arrow_reader(PIECE_ROWS))


def _value_readers(
    db: Connection, name: str, recipe: Recipe, dataset: Dataset
) -> dict[str, tuple[ValueReader, dict[str, str]]]:
    """For each column of codes that has any results: their reader, and the columns that it takes."""
    table = recipe.tables[name]
    of_codes = {column: queries.value_columns(table, column, codes) for column, codes, _ in queries.code_columns(table)}
    results = {sources[key]: key for sources in of_codes.values() for key in sources if key in RESULT_COLUMNS}
    surveyed = {}
    for source, key in results.items():
        beside = [queries.written(name, other) for other in results if other != source and results[other] == key]
        rows = queries.written(name, source)
        surveyed[source] = survey(db, rows, f"The {key} of table {name}", recipe.decimal, beside)
    readers = {}
    for column, sources in of_codes.items():
        notations = {key: notation for key, source in sources.items() if (notation := surveyed.get(source))}
        if notations:
            readers[column] = dataset.value_reader(f"{name} values", notations), sources
    return readers


def _records(db: Connection, name: str, recipe: Recipe, with_values: bool, dataset: Dataset) -> Iterator[Rows]:
    table = recipe.tables[name]
    columns = queries.code_columns(table)
    reasons = list(queries.reasons(table))
    rows = dataset.account[f"{name} rows"]
    values = Tally()
    number = dataset.feeds.add_table(name, table.is_feed) if columns else 0
    if len(columns) > 1:
        dataset.account[f"{name} codes"] = values
    wanted = ["_dropped"]
    if columns:
        wanted += ["_subject_id", "_time", "_status", *(column for column, *_ in columns)]
    readers = _value_readers(db, name, recipe, dataset) if with_values else {}
    wanted += sorted({source for _, sources in readers.values() for source in sources.values()})
    for batch in batches(db, queries.records(name, table, wanted)):
        dropped = batch["_dropped"].to_numpy()
        kept, *lost = np.bincount(dropped, minlength=len(reasons) + 1).tolist()
        rows.kept += kept
        rows.dropped.update(dict(zip(reasons, lost, strict=True)))
        for column, codes, _ in columns:
            present = batch[column].is_valid().to_numpy(zero_copy_only=False)
            wanted_here = present & (dropped == 0)
            read = int(present.sum())
            usable = int(wanted_here.sum())
            values.read += read
            values.dropped["in a dropped row"] += read - usable
            if codes.drop:
                values.dropped[codes.drop] += usable
            elif usable:
                values.kept += usable
                coded = batch.select(["_subject_id", "_time", "_status", column]).filter(wanted_here)
                subject, time, status, code = coded.columns
                code = qualified(code, status, recipe.statuses)
                numbers = dataset.codebook.encode(code, codes.modality)
                results = None
                if column in readers:
                    reader, sources = readers[column]
                    cells = {key: batch[source].filter(wanted_here) for key, source in sources.items()}
                    results = reader.read(cells)
                    for key in sorted(cells.keys() & RESULT_COLUMNS):
                        numbers = qualified_by_result(numbers, code, cells[key], dataset.codebook)
                yield Rows.of(subject, time, numbers, table=number, values=results)


def _sexes(written: pa.Array, name: str, recipe: Recipe) -> pa.Array:
    written = written.dictionary_encode()
    meanings = {value.lower(): sex for value, sex in recipe.sexes.items()}
    sexes = [meanings.get(value.lower().removesuffix(".0"), value) for value in written.dictionary.to_pylist()]
    if {"1", "2", "1.0", "2.0", "true", "false"} & {sex.lower() for sex in sexes}:
        raise UserError(f"Table {name} gives sex as a number: say which is which, as in data.sexes.1=M data.sexes.2=F.")
    return pa.DictionaryArray.from_arrays(written.indices, [f"Gender/{sex}" for sex in sexes])


def _coverage(db: Connection, name: str, dataset: Dataset) -> Iterator[Rows]:
    tally = dataset.account[f"{name} periods"] = Tally()
    for batch in batches(db, queries.periods(name)):
        listed = pc.sum(batch["listed"], min_count=0).as_py()
        backwards = batch["backwards"].true_count
        tally.read += listed
        tally.kept += len(batch) - backwards
        tally.dropped.update({"listed again": listed - len(batch), "ending before they start": backwards})
        for column, number in (("starts", COVER_STARTS), ("ends", COVER_ENDS)):
            subject, time = (
                batch.filter(pc.invert(batch["backwards"])).select(["_subject_id", column]).drop_null().columns
            )
            yield Rows.of(subject, time, np.full(len(time), number, np.int32))
