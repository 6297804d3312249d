"""A user's table from drug codes to ATC."""

from pathlib import Path

from catchfm.errors import UserError
from catchfm.sources.codes import spell
from catchfm.sources.tables.files import File
from catchfm.sources.tables.formats import read_blocks
from catchfm.sources.tables.recipe import Table
from catchfm.sources.tables.staging import as_text

_TABLE = Table(
    text=["drug", "atc"],
    aliases={"drug": ["drug_no", "drug_code", "nhi_code", "藥品代號", "藥品代碼"], "atc": ["atc_code", "ATC代碼"]},
)


def read_atc_table(path: Path, encoding: str) -> dict[str, str]:
    """Each drug's code and its replacement. A bare code is an NHI drug; of several classes the last listed is taken."""
    replacements = {}
    for block in read_blocks(File(path), _TABLE, encoding):
        columns = [as_text(block.columns[name]).to_pylist() for name in _TABLE.text if len(block.lines)]
        for drug, atc in zip(*columns, strict=True):
            if drug and atc:
                replacements[spell(drug if "/" in drug else f"NHIDRUG/{drug}")] = spell(f"ATC/{atc.rpartition('/')[2]}")
    if not replacements:
        raise UserError(f"data.atc_table {path} has no row with both a drug and an ATC code.")
    return replacements
