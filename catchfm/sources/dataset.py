"""A MEDS dataset in the making, and its metadata."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import catchfm
from catchfm.base.partitions import Work, grouped
from catchfm.base.storage import write_array, write_json
from catchfm.errors import UserError
from catchfm.sources.attributes import unread_note
from catchfm.sources.checks.activity import ALL, Activity
from catchfm.sources.checks.completeness import check_extract
from catchfm.sources.codebook import NO_CODE
from catchfm.sources.codes import misshapen
from catchfm.sources.encoder import Encoder
from catchfm.sources.event_files import Written
from catchfm.sources.events import ATTRIBUTE
from catchfm.sources.partitioning import Partitioner

_SHIFTED_AFTER = (2100 - 1970) * 12  # months


@dataclass(kw_only=True)
class Dataset(Encoder):
    """A source sets `written`, and whatever else it knows. `finish` then moves the files in and writes the metadata."""

    folder: Path
    name: str
    partition_events: int
    simulated: bool = False
    shifted_dates: bool | None = None
    outcomes_from: str | None = None
    source_ids: pa.Table | None = None  # subject_id and source_id
    splits: pa.Table | None = None  # subject_id and split
    written: Written = field(default_factory=Written)

    def __post_init__(self) -> None:
        self.metadata = self.folder / "metadata"
        self.metadata.mkdir()
        (self.folder / "data").mkdir()

    def partitioner(self, work: Work) -> Partitioner:
        return Partitioner(work, self, self.partition_events)

    def finish(self) -> None:
        written = self.written
        account = self.account | {"events": written.tally}
        if not written.activity.visits_by_day:
            reasons = [f"{n:,} {why}" for tally in account.values() for why, n in tally.dropped.items() if n]
            raise UserError(f"No dated record is left in {self.name} (dropped: {'; '.join(reasons) or 'none'}).")
        subjects = self._write_partitions()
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
            self.notes.append(f"{odd:,} distinct ICD diagnoses have the shape of neither revision.")
        attributes = self._check_attributes()
        activity = written.activity
        shifted_dates = _lies_in_next_century(activity) if self.shifted_dates is None else self.shifted_dates
        info: dict[str, Any] = {
            "name": self.name,
            "simulated": self.simulated,
            "shifted_dates": shifted_dates,
            "distinct": self.distinct,
            "outcomes_from": self.outcomes_from,
            **check_extract(activity, shifted_dates),
            "patients": len(subjects),
            "events": written.tally.kept,
            "attributes": attributes,
            "account": {name: tally.closed() for name, tally in account.items()},
            "notes": self.notes,
        }
        write_json(self.metadata / "catchfm.json", info)
        write_json(self.metadata / "visits_by_month.json", activity.by_month())
        origin = {"dataset_name": self.name, "etl_name": "catchfm", "etl_version": catchfm.__version__}
        write_json(self.metadata / "dataset.json", origin | {"meds_version": "0.4.1"})
        for number, file in enumerate(written.files):
            Path(file.name).rename(self.folder / "data" / f"{number:06}.parquet")

    def _write_partitions(self) -> np.ndarray:
        """Record the files and the patients that each later job takes. Returns all the patients, in order."""
        files = self.written.files
        partitions = grouped([file.events for file in files], self.partition_events)
        write_json(self.metadata / "partitions.json", [len(each) for each in partitions])
        subjects = np.concatenate([file.subjects for file in files])
        sizes = [sum(len(files[number].subjects) for number in each) for each in partitions]
        order = np.argsort(subjects)
        numbers = np.repeat(np.arange(len(partitions), dtype=np.int32), sizes)
        write_array(self.metadata / "subject_partitions.npy", numbers[order])
        return subjects[order]

    def _check_attributes(self) -> list[str]:
        """The names of those that were written."""
        codes = self.codebook.codes
        written = self.written
        attributes = sorted(codes[n] for n in written.timed | written.untimed if codes[n].startswith(ATTRIBUTE))
        unread = [codes[n] for n in written.untimed - written.timed if n > NO_CODE and codes[n] not in attributes]
        self.attributes.require_known([*attributes, *unread])
        if unread and self.attributes.enabled:
            self.notes.append(unread_note(unread))
        return [code.removeprefix(ATTRIBUTE) for code in attributes]

    def _source_ids(self, subjects: np.ndarray) -> pa.Table:
        text = pa.array(subjects).cast(pa.string())
        if self.source_ids is not None:
            import pyarrow.compute as pc

            position = pc.index_in(subjects, self.source_ids["subject_id"].cast(pa.int64()))
            text = pc.coalesce(self.source_ids["source_id"].cast(pa.string()).take(position), text)
        return pa.table({"subject_id": subjects, "source_id": text})


def _lies_in_next_century(activity: Activity) -> bool:
    """As most of MIMIC's shifted dates do, in any format."""
    visits = activity.visits[ALL]
    return 2 * sum(count for month, count in visits.items() if month >= _SHIFTED_AFTER) > visits.total()
