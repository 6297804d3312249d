"""Finds a table's columns among the names in a file's header."""

import re
from collections.abc import Sequence

from catchfm.errors import UserError
from catchfm.sources.tables.files import File
from catchfm.sources.tables.recipe import TableSpec

UNLISTED = "unlisted "  # before the name of a column that is read only to see whether it holds codes


def places(header: Sequence[str], table: TableSpec) -> dict[str, list[int]]:
    """Where each of the table's columns is in a header, by its names and whatever their letter case and spacing."""
    names = [plain(name) for name in header]
    found = {}
    for column in table.columns:
        if present := [name for name in map(plain, table.names(column)) if name in names]:
            found[column] = [place for place, name in enumerate(names) if name == present[0]]
    return found


def checked_places(header: Sequence[str], table: TableSpec, file: File) -> dict[str, int]:
    """The one place of each column that the file has, by its names or else by the recipe's patterns."""
    found = places(header, table)
    if missing := [column for column in table.required_columns if column not in found]:
        names = ", ".join(" or ".join(table.names(column)) for column in missing[:5])
        keys = " ".join(dict.fromkeys(f"data.columns.{column.partition('[')[0]}=NAME" for column in missing[:5]))
        raise UserError(f"{file} has no column {names}: if it has another name, set {keys}.")
    sought = [column for column in table.columns if column not in found and column not in table.renamed]
    for column in sought:
        for pattern in table.patterns.get(column, []):
            if matches := [place for place, name in _unread(header, found, table) if _matches(pattern, name)]:
                found[column] = matches
                break
    if twice := [column for column, where in found.items() if len(where) > 1]:
        raise UserError(
            f"{file} has more than one column {twice[0]}: remove or rename the others, "
            f"or choose one with data.columns.{twice[0]}=NAME."
        )
    unread = _unread(header, found, table)
    for column in sought:
        if column not in found and column in table.lookalikes:
            _refuse_lookalike(column, [name for _, name in unread], table, file)
    where = {column: matches[0] for column, matches in found.items()}
    if table.lists_all_codes:
        stems = {_stem(header[where[column]]) for column in table.code_columns if column in where}
        where |= {UNLISTED + name: place for place, name in unread if _stem(name) in stems}
    present = [plain(name) for name in header]
    return where | {own: present.index(plain(name)) for own, name in table.others.items() if plain(name) in present}


def plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().strip('\ufeff"').strip()).casefold()


def _unread(header: Sequence[str], found: dict[str, list[int]], table: TableSpec) -> list[tuple[int, str]]:
    taken = {place for matches in found.values() for place in matches}
    ignored = set(map(plain, table.ignored))
    return [(place, name) for place, name in enumerate(header) if place not in taken and plain(name) not in ignored]


def _refuse_lookalike(column: str, unread: list[str], table: TableSpec, file: File) -> None:
    for name in unread:
        if re.search(table.lookalikes[column], _words(name), re.VERBOSE):
            raise UserError(
                f"Column {name} of {file} seems to bear on {column}, and would not be read: "
                f'set "data.columns.{column}={name}" to read it as that, or data.columns.{column}=null to do without.'
            )


def _matches(pattern: str, name: str) -> bool:
    return bool(re.fullmatch(pattern, _words(name).replace(" ", ""), re.VERBOSE))


def _words(name: str) -> str:
    """DeathDate and DEATH_DATE as `death date`."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).strip().casefold()


def _stem(name: str) -> str:
    """What dx1 and DX_12 have in common."""
    return re.sub(r"[\W\d_]+", "", name).casefold()
