"""One spelling for an ID that is a whole number, however pandas, R, Spark or a spreadsheet wrote it."""

from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from catchfm.base.limits import ID_BYTES, require_within
from catchfm.errors import UserError
from catchfm.sources.lengths import longest_bytes

_GROUPED = "^-?[1-9]\\d{0,2}([,.'\u2019 \xa0\u202f]\\d{3})+(\\.0+)?$"
_ZERO_FRACTION = r"^(-?\d+)[.,]0+$"
_SCIENTIFIC = r"^-?[1-9]([.,]\d+[eE]\+?|[eE]\+)\d\d?$"
_EXACT_BELOW = {pa.float32(): 2**24, pa.float64(): 2**53}


def canonical_ids(text: pa.Array, where: str) -> pa.Array:
    """77.0, 1,234 and 3.6e+07 as 77, 1234 and 36000000. Other text stays as it is, and so does a leading zero."""
    require_within(longest_bytes(text), ID_BYTES, "bytes", f"{where} has an ID of", "check that it is the right column")
    if not pc.ascii_is_alnum(text).false_count:
        return text
    encoded = text.dictionary_encode()
    ids = encoded.dictionary
    if pc.match_substring_regex(ids, r"^-?[1-9]\d{0,2}\.000$").true_count:
        raise UserError(f"{where} has IDs such as 7.000, which may be 7 or 7000: export it again as text.")

    grouped = pc.match_substring_regex(ids, _GROUPED)
    if grouped.true_count:
        ids = pc.if_else(grouped, pc.replace_substring_regex(ids, r"\.(00?|0{4,})$|[^-\d]", ""), ids)

    floats = ids.filter(pc.match_substring_regex(ids, _ZERO_FRACTION))
    if len(floats):
        require_exact(pc.replace_substring(floats, ",", ".").cast(pa.float64()), where)
        ids = pc.replace_substring_regex(ids, _ZERO_FRACTION, r"\1")

    scientific = pc.match_substring_regex(ids, _SCIENTIFIC)
    if scientific.true_count:
        whole = [_written_out(number, where) for number in ids.filter(scientific).to_pylist()]
        ids = pc.replace_with_mask(ids, scientific, pa.array(whole, ids.type))
    return ids.take(encoded.indices)


def require_exact(ids: pa.Array | pa.ChunkedArray, where: str) -> None:
    """A float cannot hold every digit of a long ID."""
    if ids.type in _EXACT_BELOW and (pc.max(pc.abs(ids)).as_py() or 0) >= _EXACT_BELOW[ids.type]:
        raise _rounded(where)


def _written_out(text: str, where: str) -> str:
    number = Decimal(text.replace(",", "."))
    digits = len(number.as_tuple().digits)
    has_every_digit = digits > number.adjusted()
    # R (3.6e+07) and Spark (3.6E7) leave out only zeros. Excel (1.2E+11) and C (1.23457e+11) round to six digits.
    lacks_only_zeros = "+" not in text or ("e" in text and digits < 6 and len(text) < len(str(int(number))))
    if abs(number) >= _EXACT_BELOW[pa.float64()] or not (has_every_digit or lacks_only_zeros):
        raise _rounded(where)
    return str(int(number)) if number == int(number) else text


def _rounded(where: str) -> UserError:
    return UserError(
        f"{where} has IDs that were rounded, as to 1.2E+11, and have lost digits: export it again as text."
    )
