"""What a status says of a row's diagnosis: that it holds, or that it is suspected, ruled out, past or a relative's."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catchfm.errors import UserError
from catchfm.sources.codebook import Codebook
from catchfm.sources.results import read_result

# Each meaning, with its code's qualifier and the words that tell it. The first that matches wins.
MEANINGS = {
    "ruled_out": (
        "RULED_OUT/",
        r"ruled ?out|refuted|excluded|negated|absent|not present|in error|erroneous|no (\w+ )?(history|hx|evidence)",
    ),
    "family": ("FAMILY/", r"^family$|fam(ily)? ?(history|hx|member)\w*|fhx?"),
    "suspected": (
        "SUSPECTED/",
        r"suspect(ed)?|suspicion|rule ?out|r ?o|provisional|differential|preliminary|possible|probable|presum\w+|"
        r"(un|(not|never|to be) (\w+ )?)(confirmed|verified|established|definit\w+|certain)|(un)?likely|query|"
        r"(pending|awaiting) confirmation|question\w*|tentative|working|admitting|(admission|referral) diag\w*",
    ),
    "history": ("HISTORY/", r"history|historical|p?hx|pmh|h o|^(past|previous|prior)$"),
    "confirmed": (
        "",
        r"confirmed|verified|definit\w+|certain|established|final|discharge|principal|primary|secondary|diagnosis|"
        r"(in)?active|current|present|chronic|acute|recurrence|relapse|remission|resolved|unknown",
    ),
}
# A V or Z code is a reason for a visit, such as screening, and stays true whatever the result.
_DISEASE = re.compile(r"(HISTORY/)?ICD(9|10)CM/[^VZ]")
_FEW_WORDS = r"^\pL\S*( \S+){0,2}$"  # a longer note may speak of something else


def qualified(codes: pa.Array, statuses: pa.Array, stated: dict[str, str]) -> pa.Array:
    """Each code behind the qualifier of its status. A status that says nothing of the diagnosis changes nothing."""
    if statuses.null_count == len(statuses):
        return codes
    encoded = statuses.dictionary_encode()
    meanings = [_meaning(status, stated) or "confirmed" for status in encoded.dictionary.to_pylist()]
    qualifiers = pa.array([MEANINGS[meaning][0] for meaning in meanings], codes.type)
    return pc.binary_join_element_wise(qualifiers.take(encoded.indices).fill_null(""), codes, "")


def qualified_by_result(numbers: np.ndarray, codes: pa.Array, results: pa.Array, codebook: Codebook) -> np.ndarray:
    """The codes' `numbers`, with a diagnosis whose result denies or doubts it under that qualifier."""
    diagnoses = [n for n in np.flatnonzero(np.bincount(numbers)).tolist() if _DISEASE.match(codebook.codes[n])]
    rows = np.flatnonzero(np.isin(numbers, diagnoses))
    is_short = pc.match_substring_regex(results.take(rows), _FEW_WORDS).fill_null(False)
    rows = rows[is_short.to_numpy(zero_copy_only=False)]
    if not len(rows):
        return numbers
    written = results.take(rows)
    stated = {text: "ruled_out" for text in written.unique().drop_null().to_pylist() if _is_denial(text)}
    numbers = numbers.copy()
    numbers[rows] = codebook.encode(qualified(codes.take(rows), written, stated))
    return numbers


def _is_denial(result: str) -> bool:
    return read_result(result).category in ("negative", "no", "not detected")


def require_understood(statuses: pa.Array, stated: dict[str, str], where: str, column: str) -> None:
    if unknown := sum(_meaning(status, stated) is None for status in statuses.unique().drop_null().to_pylist()):
        raise UserError(
            f"{where} has {unknown:,} distinct value(s) whose meaning is not known: set data.statuses.VALUE to one of "
            f"{', '.join(MEANINGS)} for each, or data.columns.{column}=null if it says nothing of the diagnosis."
        )


def _meaning(status: str, stated: dict[str, str]) -> str | None:
    words = _words(status)
    for value, meaning in stated.items():
        if value.casefold() == status.casefold():
            return meaning
    return next((meaning for meaning, (_, told) in MEANINGS.items() if re.search(rf"\b({told})\b", words)), None)


def _words(status: str) -> str:
    return re.sub(r"[\W_]+", " ", status).strip().casefold()
