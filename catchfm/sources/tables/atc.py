"""A user's table from drug codes to ATC."""

import re
from pathlib import Path

from catchfm.errors import UserError
from catchfm.sources.codes import spell
from catchfm.sources.tables.files import File
from catchfm.sources.tables.formats import read_blocks
from catchfm.sources.tables.recipe import TableSpec
from catchfm.sources.tables.staging import as_text

_TABLE = TableSpec(
    text=["drug", "atc"],
    aliases={
        "drug": ["drug_no", "drug_code", "nhi_code", "藥品代號", "藥品代碼", "ndc", "ndc_code", "rxcui", "rxnorm"],
        "atc": ["atc_code", "ATC代碼"],
    },
)

_BARE_SHAPES = {"NHIDRUG": r".*", "NDC": r"[\d* -]{7,14}(\.0)?", "RxNorm": r"\d{1,8}(\.0)?"}


def read_atc_table(path: Path, encoding: str) -> dict[str, str]:
    """Each drug's code and its replacement. Of several classes the last listed is taken."""
    replacements: dict[str, str] = {}
    for block in read_blocks(File(path), _TABLE, encoding):
        columns = [as_text(block.columns[name]).to_pylist() for name in _TABLE.text if len(block.lines)]
        for drug, atc in zip(*columns, strict=True):
            if drug and atc:
                replacements |= dict.fromkeys(_spellings(drug), spell(f"ATC/{atc.rpartition('/')[2]}"))
    if not replacements:
        raise UserError(f"data.atc_table {path} has no row with both a drug and an ATC code.")
    return replacements


def _spellings(drug: str) -> list[str]:
    """A bare code stands for that code in each system whose shape it has."""
    if "/" in drug:
        return [spell(drug)]
    return [spell(f"{system}/{drug}") for system, shape in _BARE_SHAPES.items() if re.fullmatch(shape, drug)]
