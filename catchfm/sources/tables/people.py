"""The tables about people: their columns that no recipe lists, the attributes among those, and people.parquet."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow.parquet as pq

from catchfm.errors import UserError
from catchfm.sources.attributes import Attributes
from catchfm.sources.codes import attribute_name, modality, spell
from catchfm.sources.dataset import Dataset
from catchfm.sources.encoder import Encoder
from catchfm.sources.events import ATTRIBUTE, FEMALE
from catchfm.sources.notation import survey
from catchfm.sources.rows import Rows
from catchfm.sources.tables import queries
from catchfm.sources.tables.block import BLOCK_ROWS
from catchfm.sources.tables.columns import checked_places, plain
from catchfm.sources.tables.extract import batches
from catchfm.sources.tables.files import File
from catchfm.sources.tables.formats import column_names, read_blocks
from catchfm.sources.tables.recipe import PEOPLE, Codes, Recipe, TableSpec
from catchfm.sources.tables.staged import Connection

_PERSON_ID = "person_id"  # its name in the table of data.people
_BARE_BOUND = r"(start|begin|end|stop|from|to)_?(date|dt)?"
_MATCHES = """
    WITH ids AS (
        SELECT upper(ltrim(source_id, '0')) AS loose_id, has_records, is_listed
        FROM (SELECT source_id, true AS has_records FROM ({recorded}))
        FULL JOIN (SELECT source_id, true AS is_listed FROM ({listed})) USING (source_id)
    )
    SELECT count(*), count(is_listed),
           count_if(is_listed IS NULL AND loose_id IN (SELECT loose_id FROM ids WHERE has_records IS NULL))
    FROM ids WHERE has_records
"""


@dataclass
class PersonColumns:
    """For each table, some names and the staged columns that they stand for."""

    attributes: dict[str, dict[str, str]] = field(default_factory=dict)
    reported: dict[str, dict[str, str]] = field(default_factory=dict)  # in people.parquet


def share_columns(recipe: Recipe, file: File) -> None:
    """Settle which of data.columns are meant for data.people, of which this is a file, and which for the records."""
    people = recipe.tables[PEOPLE]
    others = [table for name, table in recipe.tables.items() if name != PEOPLE]
    theirs = [name for table in others for column in table.columns_in(table.subject_id) for name in table.names(column)]
    people.aliases[_PERSON_ID] = [*sorted(set(theirs), key=theirs.index), *people.aliases.get(_PERSON_ID, [])]
    header = column_names(file, people, recipe.encoding)
    if not header:
        next(read_blocks(file, people, recipe.encoding), None)  # which says what is wrong with the file
    for column, name in list(people.renamed.items()):
        has_it = name is None or plain(name) in map(plain, header)
        if not has_it and any(column in table.columns for table in others):
            del people.renamed[column]
            people.optional.append(column)
            people.lookalikes.pop(column, None)
    found = checked_places(header, people, file)
    for table in others:
        for column in found.keys() & set(table.columns) & {*table.renamed, *table.optional} - {_PERSON_ID}:
            table.optional.append(column)
            table.lookalikes.pop(column, None)
    _require_both_bounds(people, {column: header[place] for column, place in found.items()}, file)


def person_columns(recipe: Recipe, files: dict[str, list[File]], attributes: Attributes) -> PersonColumns:
    """Add to the recipe's tables the columns that people.parquet and the attributes need."""
    found = PersonColumns()
    present = {name: table for name, table in recipe.tables.items() if files[name] and table.subject_id}
    undated = {name: table for name, table in present.items() if table.is_undated}
    if attributes.enabled:
        for table in undated.values():
            attributes.names += [name for name in _take_undated_codes(table) if name not in attributes.names]
    # A fact may also be repeated on each record of a table that gives births. It is then dated as the record is.
    dated = {name: table for name, table in present.items() if name not in undated and (table.birth or table.sex)}
    for name, table in (undated | dated).items():
        wanted = [each for each in attributes.names if each not in attributes.columns]
        is_reported = name in undated and bool(table.birth or table.sex)
        if not (wanted or is_reported):
            continue
        headers = _headers(files[name], table, recipe.encoding)
        others = {f"_other_{number}": header for number, header in enumerate(headers)}
        # A file with no header has only the columns that the recipe lists.
        named = {
            attribute_name(column): column for column in _listed(table) if not headers or column not in table.optional
        }
        named |= {attribute_name(header): own for own, header in others.items()}
        found.attributes[name] = {each: named[each] for each in wanted if each in named}
        attributes.columns |= named.keys()
        is_reported |= name in undated and bool(found.attributes[name])
        table.others = {own: each for own, each in others.items() if is_reported or attribute_name(each) in wanted}
        if is_reported:
            found.reported[name] = {each: own for own, each in others.items()} or {c: c for c in _listed(table)}
    if PEOPLE in present or not any(table.static_facts and table.codes for table in present.values()):
        attributes.require_known()
    return found


def attribute_events(
    db: Connection, name: str, columns: dict[str, str], recipe: Recipe, encoder: Encoder
) -> Iterator[Rows]:
    beside = [queries.written(name, other) for other in recipe.tables[name].others]
    for attribute, column in columns.items():
        where = f"Column {attribute} of table {name}"
        notation = survey(db, queries.written(name, column), where, recipe.decimal, beside, keep_rare=True)
        if notation is None:
            encoder.notes.append(f"{where} is empty.")
            continue
        reader = encoder.value_reader(f"{name} attributes", {"numeric_value": notation})
        number = encoder.codebook.number(ATTRIBUTE + attribute)
        for batch in batches(db, queries.attribute(name, column)):
            values = reader.read({"numeric_value": batch["written"]})
            yield Rows.of(batch["_subject_id"], batch["since"], np.full(len(batch), number, np.int32), values=values)


def write_people(db: Connection, reported: dict[str, dict[str, str]], dataset: Dataset) -> None:
    taken = {"subject_id"}
    query = ""
    for name, columns in reported.items():
        new = {header: own for header, own in columns.items() if plain(header) not in taken}
        taken |= set(map(plain, new))
        latest = f"({queries.latest_rows(name, new)})"
        query = f"{query} FULL JOIN {latest} USING (subject_id)" if query else latest
    if query:
        reader = db.sql(f"FROM {query} ORDER BY subject_id").to_arrow_reader(BLOCK_ROWS)
        with pq.ParquetWriter(dataset.metadata / "people.parquet", reader.schema) as writer:
            for batch in reader:
                writer.write_batch(batch)


def require_ids_spelt_alike(db: Connection, person_table: str, others: list[str]) -> tuple[int, int]:
    """Returns how many patients the other tables have, and how many of them this one lists."""
    query = _MATCHES.format(recorded=queries.source_ids(others), listed=queries.source_ids([person_table]))
    [(patients, listed, spelt_otherwise)] = db.sql(query).fetchall()
    if spelt_otherwise:
        where = "data.people" if person_table == PEOPLE else f"table {person_table}"
        raise UserError(
            f"{spelt_otherwise:,} patient(s) with records are in {where} only with other leading zeros or in "
            "another letter case, and would lose their birth and death: write the IDs alike in both, as text."
        )
    return patients, listed


def check_people_match(db: Connection, with_records: list[str], dataset: Dataset) -> None:
    patients, listed = require_ids_spelt_alike(db, PEOPLE, with_records)
    if patients and not listed:
        raise UserError(
            f"None of the {patients:,} patients with records is in data.people: write the IDs alike in both, "
            f"or name that file's column of IDs with data.columns.{_PERSON_ID}=NAME."
        )
    if listed < patients:
        dataset.notes.append(f"{patients - listed:,} of the {patients:,} patients with records are not in data.people.")


def _require_both_bounds(people: TableSpec, headers: dict[str, str], file: File) -> None:
    """On its own, a column called end_date may be the end of anything."""
    bounds = [column for column in ("covered_from", "covered_to") if column in headers]
    if len(bounds) != 1:
        return
    [bound] = bounds
    if bound not in people.renamed and re.fullmatch(_BARE_BOUND, plain(headers[bound])):
        people.renamed[bound] = None
    elif bound == "covered_to":
        raise UserError(
            f"Column {headers[bound]} of {file} ends a period of cover, and no column starts one: name that with "
            "data.columns.covered_from=NAME, or set data.columns.covered_to=null to do without."
        )


def _take_undated_codes(table: TableSpec) -> list[str]:
    """A recipe that lists a person's column under `codes` has named it, so it is read as an attribute."""
    entries = [codes for codes in table.codes if table.static_facts and _is_attribute(codes)]
    columns = [column for codes in entries for column in codes.columns]
    table.codes = [codes for codes in table.codes if codes not in entries]
    table.text += columns
    return list(map(attribute_name, columns))


def _is_attribute(codes: Codes) -> bool:
    example = spell(f"{codes.system}/F")
    return codes.code == Codes.code and not codes.drop and not modality(example) and example != FEMALE


def _listed(table: TableSpec) -> list[str]:
    return [column for column in table.columns if column not in table.columns_in(table.subject_id)]


def _headers(files: list[File], table: TableSpec, encoding: str) -> list[str]:
    """The names in any of the files, but for that of the patient's ID."""
    ids = {plain(name) for column in table.columns_in(table.subject_id) for name in table.names(column)}
    headers: dict[str, str] = {}
    for file in files:
        for name in (*column_names(file, table, encoding), *file.partitions):
            headers.setdefault(plain(name), name.strip().strip('\ufeff"'))
    return [name for key, name in headers.items() if key and key not in ids]
