"""Puts each patient in one split."""

from itertools import accumulate
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from catchfm.cohort.database import CohortDatabase

# In this order along the hash, 80% set aside for pretraining takes in all of the default `train` and `tuning`.
_BY_HASH = """
    SELECT *, CASE WHEN id_hash / pow(2, 64) < $bounds[1] THEN 'pretrain'
                   WHEN id_hash / pow(2, 64) < $bounds[2] THEN 'train'
                   WHEN id_hash / pow(2, 64) < $bounds[3] THEN 'tuning'
                   ELSE 'held_out' END AS split
    FROM patients
"""
# The low half of the hash, as the dataset's splits may themselves have come from the high half.
_AS_SUPPLIED = """
    SELECT patients.*,
           CASE WHEN split = 'train' AND id_hash % 4294967296 / pow(2, 32) < $pretrain_fraction THEN 'pretrain'
                WHEN split IN ('train', 'tuning', 'held_out') THEN split END AS split
    FROM patients LEFT JOIN supplied USING (subject_id)
"""


def list_patients(db: CohortDatabase) -> None:
    """Create `patients`: subject_id, source_id, id_hash and `part`, the number of their partition."""
    ids = pq.ParquetFile(db.events.subject_ids_file).read()
    db.connection.register("subject_ids", ids.append_column("part", pa.array(db.events.subject_partitions)))
    db.create("patients", "SELECT *, ('0x' || md5(source_id)[:16])::UBIGINT AS id_hash FROM subject_ids")


def assign_splits(db: CohortDatabase) -> None:
    """Create `splits`: the patients with their split, which is null if the dataset's own splits omit them."""
    list_patients(db)
    if file := db.events.splits_file:
        db.connection.register("supplied", pq.ParquetFile(file).read())
        db.create("splits", _AS_SUPPLIED)
    else:
        aside = db.config.pretrain_fraction
        shares = accumulate([0.0, *db.config.split_fractions])
        db.create("splits", _BY_HASH, bounds=[aside + (1 - aside) * share for share in shares])


def write_splits(db: CohortDatabase, folder: Path) -> None:
    db.write("SELECT subject_id, split, id_hash FROM splits ORDER BY subject_id", folder / "splits.parquet")
