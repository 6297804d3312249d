"""Writes a population's rows with their weights."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from catchfm.cohort.censoring import COLUMNS, Censoring
from catchfm.cohort.database import CohortDatabase

_BATCH_ROWS = 1 << 19


def fit_censoring(db: CohortDatabase) -> Censoring:
    """Held-out patients count only where there are no others, and so nothing is trained or calibrated."""
    rows = f"SELECT {', '.join(COLUMNS)} FROM (FROM population UNION ALL FROM in_gap)"
    fitted = f"{rows} WHERE split <> 'held_out'"
    batches = db.connection.sql(fitted if db.value(f"SELECT EXISTS ({fitted})") else rows).to_arrow_reader(_BATCH_ROWS)
    return Censoring.fit_batches(pa.Table.from_batches([batch]) for batch in batches)


def write_weighted(db: CohortDatabase, table: str, censoring: Censoring, file: Path) -> None:
    """In the order of the table."""
    months = db.config.gap_months + db.config.horizon_months
    batches = db.connection.sql(f"FROM {table}").to_arrow_reader(_BATCH_ROWS)
    schema = batches.schema.append(pa.field("weight", pa.float32()))
    with pq.ParquetWriter(file, schema, use_dictionary=["split", "sex"], write_statistics=False) as writer:
        for batch in batches:
            rows = pa.Table.from_batches([batch])
            writer.write_table(rows.append_column("weight", pa.array(censoring.at(rows, months).weight)))
