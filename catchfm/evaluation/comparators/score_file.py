"""A comparator that is a file of scores, by the source's own IDs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from catchfm.errors import UserError
from catchfm.evaluation.comparators.facts import Facts
from catchfm.evaluation.comparators.values import Values, known_until, latest
from catchfm.sources.rows import NO_TIME
from catchfm.sources.tables.dates import BAD, DateReader
from catchfm.sources.tables.id_files import of_task, read_id_file, require_known_ids

_TIME_HEADERS = ["prediction_time", "date", "as_of", "as_of_date", "score_date", "score_time", "scored_on", "scored_at"]


@dataclass(frozen=True)
class ScoreFile:
    path: Path
    rows: pa.Table  # subject_id, score, and perhaps time and task, all as text
    date_format: str | None
    description = ""

    @classmethod
    def read(cls, path: Path, name: str, date_format: str | None) -> Self:
        """The scores may also be in a column with the comparator's `name`, as in a file of members."""
        named = read_id_file(path, [], ["score", "time", "task"], {"score": [name], "time": _TIME_HEADERS})
        if "score" not in named.column_names:
            raise UserError(f"{path} has no rows with a column called score or {name}.")
        return cls(path, named, date_format)

    @property
    def tasks(self) -> list[str]:
        """Those that it is for; none means all."""
        if "task" not in self.rows.column_names or self.rows["task"].null_count:
            return []
        return pc.utf8_lower(self.rows["task"]).unique().to_pylist()

    def scores(self, facts: Facts, task: str) -> np.ndarray:
        """Each row's latest score up to its t, or NaN."""
        rows = of_task(self.rows, task)
        require_known_ids(rows["subject_id"].unique(), facts.events, self.path)
        scores = Values.read(rows["score"]).as_scores(f"The column of scores in {self.path}")
        ids = pq.ParquetFile(facts.events.subject_ids_file).read()
        places = pc.index_in(rows["subject_id"], ids["source_id"])
        used = places.is_valid().to_numpy() & ~np.isnan(scores)
        people = ids["subject_id"].take(places.filter(used)).to_numpy()
        scores = scores[used]
        times = self._times(rows.filter(used))
        if (times == NO_TIME).all():
            facts.undated.add("score")
        if conflicts := int((scores[latest(people, times, people, times)] != scores).sum()):
            raise UserError(
                f"{conflicts:,} scores in {self.path} differ from another for the same person and time: "
                "keep one, or tell them apart by a column called time or task."
            )
        found = latest(people, times, facts.rows["subject_id"].to_numpy(), known_until(facts.rows))
        return np.append(scores, np.nan)[found]

    def _times(self, rows: pa.Table) -> np.ndarray:
        if "time" not in rows.column_names or rows["time"].null_count == len(rows):
            return np.full(len(rows), NO_TIME)
        text = rows["time"].combine_chunks()
        dates = DateReader(self.date_format)
        if dates.settle({"time": text}):
            raise UserError(f"The times in {self.path} may have the day or the month first: write them as 2013-12-31.")
        times = dates.read("time", text, partial=False)
        if unread := int(np.isin(times, [BAD, NO_TIME]).sum()):
            raise UserError(f"{unread:,} scores in {self.path} have no readable time: write it as 2013-12-31.")
        return times
