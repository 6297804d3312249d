"""The words that go with each code."""

import pyarrow as pa

from catchfm.data.vocabulary import Vocabulary
from catchfm.sources.codes import describe


def described(vocabulary: Vocabulary) -> pa.Table:
    """Each ID's code and description: the source's own, or else the standard one, or null."""
    pairs = zip(vocabulary.table["description"].to_pylist(), describe(vocabulary.codes), strict=True)
    texts = pa.array([own or standard for own, standard in pairs], pa.string())
    return pa.table({"code": vocabulary.codes, "description": texts})
