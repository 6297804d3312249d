"""The words that go with each code."""

import pyarrow as pa
import pyarrow.compute as pc

from catchfm.data.vocabulary import Vocabulary
from catchfm.sources.codes import describe


def described(vocabulary: Vocabulary) -> pa.Table:
    """Each ID's code and description: the source's own, or else the standard one, or null."""
    standard = pa.array(describe(vocabulary.codes), pa.string())
    return pa.table({"code": vocabulary.codes, "description": pc.coalesce(vocabulary.table["description"], standard)})
