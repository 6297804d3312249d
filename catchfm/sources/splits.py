"""A source's own division of its patients."""

import pyarrow as pa

from catchfm.errors import UserError

_SPELLINGS = {
    "train": ("train", "training"),
    "tuning": ("tuning", "tune", "val", "valid", "validation", "dev"),
    "held_out": ("held_out", "heldout", "held-out", "held out", "holdout", "test", "testing"),
}
_NAMES = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}


def split_name(written: str) -> str | None:
    """MEDS's name for a split, if this is one of its spellings."""
    return _NAMES.get(written.strip().lower())


def checked_splits(splits: pa.Table, where: str) -> pa.Table:
    """One row of subject_id and split for each patient, under MEDS's names. Other names are kept as they are."""
    splits = splits.select(["subject_id", "split"]).drop_null()
    written = splits["split"].cast(pa.string()).combine_chunks().dictionary_encode()
    names = pa.array([split_name(name) or name for name in written.dictionary.to_pylist()], pa.string())
    splits = pa.table({"subject_id": splits["subject_id"].cast(pa.int64()), "split": names.take(written.indices)})
    if len(splits["subject_id"].unique()) < len(splits):
        splits = splits.group_by(["subject_id", "split"]).aggregate([])
        if extra := len(splits) - len(splits["subject_id"].unique()):
            raise UserError(f"{where} puts patients in more than one split ({extra:,} extra rows): give each only one.")
    return splits.sort_by("subject_id")
