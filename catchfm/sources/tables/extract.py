"""Runs a table's queries and turns their results into rows of events, counting what is dropped."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catchfm.errors import UserError
from catchfm.sources.account import Tally
from catchfm.sources.codebook import BORN, COVER_ENDS, COVER_STARTS, DIED
from catchfm.sources.encoder import Encoder
from catchfm.sources.notation import Notation, survey
from catchfm.sources.rows import Rows
from catchfm.sources.tables import queries
from catchfm.sources.tables.block import PIECE_ROWS, gathered
from catchfm.sources.tables.recipe import Recipe, TableSpec
from catchfm.sources.tables.staged import Connection, Slice
from catchfm.sources.tables.statuses import qualified, qualified_by_result
from catchfm.sources.values import RESULT_COLUMNS, ValueReader


class TablePlan(NamedTuple):
    """What is settled for a whole table before any job reads its slices."""

    feed: int  # as `Rows.table` has it
    notations: dict[str, Notation]  # of the columns of results that hold any
    attributes: dict[str, str]  # the column of each


def plan_table(
    db: Connection, name: str, recipe: Recipe, attributes: dict[str, str], with_values: bool, encoder: Encoder
) -> TablePlan:
    table = recipe.tables[name]
    feed = encoder.feeds.add_table(name, table.is_feed) if queries.code_columns(table) else 0
    return TablePlan(feed, _notations(db, name, recipe) if with_values else {}, attributes)


def table_events(db: Connection, rows: Slice, recipe: Recipe, plan: TablePlan, encoder: Encoder) -> Iterator[Rows]:
    name = rows.table
    table = recipe.tables[name]
    yield from _records(db, name, rows.where, recipe, plan, encoder)
    for role, number in (("birth", BORN), ("death", DIED)):
        if getattr(table, role):
            for batch in batches(db, queries.facts(name, table, role, rows.where)):
                codes = np.full(len(batch), number, np.int32)
                yield Rows.of(batch["_subject_id"], batch["fact"], codes, batch["votes"])
    if table.sex:
        for batch in batches(db, queries.facts(name, table, "sex", rows.where)):
            sexes = encoder.codebook.encode(_sexes(batch["fact"], name, recipe))
            yield Rows.of(batch["_subject_id"], pa.nulls(len(batch)), sexes, batch["votes"])
    if table.covered_from and rows.is_first:
        yield from _coverage(db, name, encoder)


def batches(db: Connection, query: str) -> Iterator[pa.RecordBatch]:
    yield from gathered(db.sql(query).to_arrow_reader(PIECE_ROWS))


def _value_columns(table: TableSpec) -> dict[str, dict[str, str]]:
    return {column: queries.value_columns(table, column, codes) for column, codes, _ in queries.code_columns(table)}


def _notations(db: Connection, name: str, recipe: Recipe) -> dict[str, Notation]:
    of_codes = _value_columns(recipe.tables[name])
    results = {sources[key]: key for sources in of_codes.values() for key in sources if key in RESULT_COLUMNS}
    surveyed = {}
    for source, key in results.items():
        beside = [queries.written(name, other) for other in results if other != source and results[other] == key]
        rows = queries.written(name, source)
        if notation := survey(db, rows, f"The {key} of table {name}", recipe.decimal, beside):
            surveyed[source] = notation
    return surveyed


def _value_readers(
    name: str, table: TableSpec, surveyed: dict[str, Notation], encoder: Encoder
) -> dict[str, tuple[ValueReader, dict[str, str]]]:
    """For each column of codes that has any results: their reader, and the columns that it takes."""
    readers = {}
    for column, sources in _value_columns(table).items():
        if notations := {key: surveyed[source] for key, source in sources.items() if source in surveyed}:
            readers[column] = encoder.value_reader(f"{name} values", notations), sources
    return readers


def _records(
    db: Connection, name: str, where: str, recipe: Recipe, plan: TablePlan, encoder: Encoder
) -> Iterator[Rows]:
    table = recipe.tables[name]
    columns = queries.code_columns(table)
    reasons = list(queries.reasons(table))
    rows = encoder.line(f"{name} rows")
    values = encoder.line(f"{name} codes") if len(columns) > 1 else Tally()
    wanted = ["_dropped"]
    if columns:
        wanted += ["_subject_id", "_time", "_status", *(column for column, *_ in columns)]
    readers = _value_readers(name, table, plan.notations, encoder)
    wanted += sorted({source for _, sources in readers.values() for source in sources.values()})
    for batch in batches(db, queries.records(name, table, wanted, where)):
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
                numbers = encoder.codebook.encode(code, codes.modality)
                results = None
                if column in readers:
                    reader, sources = readers[column]
                    cells = {key: batch[source].filter(wanted_here) for key, source in sources.items()}
                    results = reader.read(cells)
                    for key in sorted(cells.keys() & RESULT_COLUMNS):
                        numbers = qualified_by_result(numbers, code, cells[key], encoder.codebook)
                yield Rows.of(subject, time, numbers, table=plan.feed, values=results)


def _sexes(written: pa.Array, name: str, recipe: Recipe) -> pa.Array:
    written = written.dictionary_encode()
    meanings = {value.lower(): sex for value, sex in recipe.sexes.items()}
    sexes = [meanings.get(value.lower().removesuffix(".0"), value) for value in written.dictionary.to_pylist()]
    if {"1", "2", "1.0", "2.0", "true", "false"} & {sex.lower() for sex in sexes}:
        raise UserError(f"Table {name} gives sex as a number: say which is which, as in data.sexes.1=M data.sexes.2=F.")
    return pa.DictionaryArray.from_arrays(written.indices, [f"Gender/{sex}" for sex in sexes])


def _coverage(db: Connection, name: str, encoder: Encoder) -> Iterator[Rows]:
    tally = encoder.line(f"{name} periods")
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
