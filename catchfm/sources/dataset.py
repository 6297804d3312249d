"""A MEDS dataset in the making, and its metadata."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import catchfm
from catchfm.errors import UserError
from catchfm.sources.account import Tally
from catchfm.sources.activity import ALL, Feeds
from catchfm.sources.codebook import Codebook
from catchfm.sources.codes import misshapen
from catchfm.sources.event_files import Written, write_event_files
from catchfm.sources.rows import Rows
from catchfm.storage import write_json

_SHIFTED_AFTER = np.datetime64("2100-01")


@dataclass
class Dataset:
    """A source calls `write_events` once and sets whatever else it knows; `finish` then writes the metadata."""

    folder: Path
    name: str
    codebook: Codebook
    simulated: bool = False
    shifted_dates: bool | None = None
    outcomes_from: str | None = None
    distinct: bool = False  # drop a repeated code; the rows must come from `by_patient`
    source_ids: pa.Table | None = None  # subject_id and source_id
    splits: pa.Table | None = None  # subject_id and split
    account: dict[str, Tally] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    feeds: Feeds = field(default_factory=Feeds)
    _written: Written = field(default_factory=Written, init=False)

    def __post_init__(self) -> None:
        self.metadata = self.folder / "metadata"
        self.metadata.mkdir()
        (self.folder / "data").mkdir()

    def write_events(self, batches: Iterable[Rows], total: int | None = None) -> None:
        for stale in (self.folder / "data").iterdir():
            stale.unlink()
        self._written = write_event_files(
            batches, self.folder / "data", self.codebook, self.feeds, self.distinct, total
        )

    def finish(self) -> None:
        written = self._written
        account = self.account | {"events": written.tally}
        if not written.activity.visits_by_day:
            reasons = [f"{n:,} {why}" for tally in account.values() for why, n in tally.dropped.items() if n]
            raise UserError(f"No dated record is left in {self.name} (dropped: {'; '.join(reasons) or 'none'}).")
        subjects = np.sort(np.concatenate(written.subjects))
        codes = self.codebook.table(written.timed, written.untimed)
        pq.write_table(codes, self.metadata / "codes.parquet")
        pq.write_table(self._source_ids(subjects), self.metadata / "subject_ids.parquet")
        if self.splits is not None:
            pq.write_table(self.splits, self.metadata / "subject_splits.parquet")
        modalities = Counter(codes["modality"].to_pylist())
        if modalities["other"]:
            advice = "" if modalities["diagnosis"] else " None is a diagnosis: if the codes are bare, set data.system."
            self.notes.append(
                f"{modalities['other']:,} of {len(codes):,} distinct codes have no known modality.{advice}"
            )
        if odd := sum(misshapen(self.codebook.codes[number]) for number in written.timed):
            self.notes.append(
                f"{odd:,} distinct ICD diagnoses do not have the shape of their revision, so they may miss an outcome: "
                "where ICD-9 and ICD-10 are mixed, name the system ICD."
            )
        end, shifted = self._calendar()
        info: dict[str, Any] = {
            "name": self.name,
            "simulated": self.simulated,
            "shifted_dates": shifted if self.shifted_dates is None else self.shifted_dates,
            "outcomes_from": self.outcomes_from,
            "end": end,
            "patients": len(subjects),
            "events": written.tally.kept,
            "account": {name: tally.closed() for name, tally in account.items()},
            "notes": self.notes,
        }
        write_json(self.metadata / "catchfm.json", info)
        origin = {"dataset_name": self.name, "etl_name": "catchfm", "etl_version": catchfm.__version__}
        write_json(self.metadata / "dataset.json", origin | {"meds_version": "0.4.1"})

    def _calendar(self) -> tuple[str, bool]:
        """The end of the data, and whether most of it lies in the next century, as MIMIC's does in any format."""
        months, counts = np.array(sorted(self._written.activity.visits[ALL].items())).T
        last = months[counts >= 0.05 * np.median(counts)][-1].astype("datetime64[M]")
        future = counts[months.astype("datetime64[M]") >= _SHIFTED_AFTER].sum()
        return str((last + np.timedelta64(1, "M")) - np.timedelta64(1, "D")), bool(2 * future > counts.sum())

    def _source_ids(self, subjects: np.ndarray) -> pa.Table:
        text = pa.array(subjects).cast(pa.string())
        if self.source_ids is not None:
            import pyarrow.compute as pc

            position = pc.index_in(subjects, self.source_ids["subject_id"].cast(pa.int64()))
            text = pc.coalesce(self.source_ids["source_id"].cast(pa.string()).take(position), text)
        return pa.table({"subject_id": subjects, "source_id": text})
