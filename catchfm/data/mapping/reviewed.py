"""Reads a reviewed map of codes, as a spreadsheet saves it."""

from collections.abc import Iterator
from pathlib import Path

from catchfm.data.vocabulary import LEAVE_OUT, Vocabulary
from catchfm.errors import UserError
from catchfm.sources.codes import spell
from catchfm.sources.tables.columns import places
from catchfm.sources.tables.delimited import read_delimited
from catchfm.sources.tables.files import File
from catchfm.sources.tables.header import find_header
from catchfm.sources.tables.recipe import TableSpec
from catchfm.sources.tables.staging import as_text


def read_code_map(path: Path, vocabulary: Vocabulary | None) -> dict[str, str]:
    """Each code's target. A code with an empty target is its own, so that no crosswalk maps it either."""
    reviewed: dict[str, str] = {}
    for line, row in read_rows(path, ["code", "target"], "the columns code and target"):
        # The apostrophe is what keeps a spreadsheet from running a code as a formula.
        code, target = (spell((row[name] or "").removeprefix("'")) for name in ("code", "target"))
        where = f"Line {line:,} of {path}"
        if not code:
            if target:
                raise UserError(f"{where} has a target and no code: fill it in, or delete the row.")
            continue
        target = LEAVE_OUT if target.upper().replace(" ", "_") == LEAVE_OUT else target or code
        if reviewed.setdefault(code, target) != target:
            raise UserError(f"{where} gives {code} a second target: keep one row for each code.")
        as_trained = vocabulary and (target in vocabulary.counts or vocabulary.aliases.get(code) == target)
        if target in (code, LEAVE_OUT) or as_trained:
            continue
        if "/" not in target:
            raise UserError(f"{where} has the target '{target}': write it as SYSTEM/code, such as ICD9CM/162.9.")
        if vocabulary:
            raise UserError(f"{where} has the target {target}, which the model does not know: change it or clear it.")
    return reviewed


def read_rows(
    path: Path, columns: list[str], needed: str, aliases: dict[str, list[str]] | None = None
) -> Iterator[tuple[int, dict[str, str | None]]]:
    """Each line's number and values, for a file whose header has exactly two of these columns."""
    if not path.is_file():
        raise UserError(f"There is no file at {path}.")
    file, table = File(path), TableSpec(text=columns, optional=columns, aliases=aliases or {})
    header = find_header(file, table, "utf-8")
    if not header or len(places(header.names, table)) != 2:
        raise UserError(f"{path} must be a CSV file, in UTF-8, with {needed}.")
    for block in read_delimited(file, table, header, "utf-8"):
        values = {name: as_text(column).to_pylist() for name, column in block.columns.items()}
        for row, line in enumerate(block.lines.tolist()):
            yield line, {name: column[row] for name, column in values.items()}
