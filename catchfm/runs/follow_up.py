"""The follow-up of a run's patients over all its tasks, for a model that pretrains on outcomes."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catchfm.cohort.cohort import Cohort
from catchfm.data.samples import Samples
from catchfm.data.shards import day_number
from catchfm.data.vocabulary import Vocabulary
from catchfm.runs.prepare import Prepared
from catchfm.training.outcomes import NEVER, FollowUp, Labels


def follow_up_of(
    data: Prepared, tasks: list[Cohort], subject_ids: pa.Array, split: str, vocabulary: Vocabulary
) -> FollowUp:
    """Of those patients, with nothing after data.end. Label files give their rows of that `split`."""
    end = min(day_number(data.end), NEVER - 1)
    by_codes = [] if data.config.cohort.labels else tasks
    by_labels = tasks if data.config.cohort.labels else []

    people = tasks[0].follow_up().filter(pc.field("subject_id").isin(subject_ids)).sort_by("subject_id")
    rows = [task.rows(split).filter(pc.field("subject_id").isin(subject_ids)) for task in by_labels]
    rows = [table.filter(_days(table["last_day"]) <= end) for table in rows]
    has_labels = np.isin(
        people["subject_id"], np.concatenate([np.zeros(0, np.int64), *(t["subject_id"] for t in rows)])
    )
    people = people.filter(has_labels | (_days(people["first_record"]) <= end))
    ids = people["subject_id"].to_numpy()

    labels = _labels(rows, ids)
    followed_to = np.minimum(_days(people["followed_to"], missing=-NEVER), end)
    last_days = np.maximum(followed_to, _days(people["first_record"], missing=-NEVER).clip(max=end))
    np.maximum.at(last_days, labels.record, labels.day)
    keys = pa.table({"subject_id": ids, "last_day": pa.array(last_days.astype(np.int32))})
    records: Samples = replace(data.samples(keys, vocabulary), history_months=None)

    mentioned, diagnosed = np.full((2, len(ids), len(by_codes)), NEVER)
    for number, task in enumerate(by_codes):
        own = task.follow_up()
        own = own.take(pc.index_in(pa.array(ids), own["subject_id"].combine_chunks()))
        mentioned[:, number] = _days(own["first_target"])
        diagnosed[:, number] = _days(own["diagnosed"])
    breaks = people["breaks"].combine_chunks()
    return FollowUp(
        records=records,
        first_record=_days(people["first_record"]),
        followed_to=followed_to,
        breaks=np.c_[pc.list_parent_indices(breaks), _days(pc.list_flatten(breaks))],
        death=_days(people["death"]),
        mentioned=mentioned,
        diagnosed=diagnosed,
        labels=labels,
        labelled_tasks=len(by_labels),
    )


def _labels(tasks: list[pa.Table], subject_ids: np.ndarray) -> Labels:
    """`subject_ids` are those of the records, in rising order."""
    if not tasks:
        return Labels(*np.zeros((5, 0), np.int64))
    names = ["subject_id", "last_day", "boolean_value", "weight"]
    numbered = [
        rows.select(names).append_column("task", pa.repeat(number, len(rows))) for number, rows in enumerate(tasks)
    ]
    rows = pa.concat_tables(numbered).sort_by([("subject_id", "ascending"), ("last_day", "ascending")])
    return Labels(
        record=np.searchsorted(subject_ids, rows["subject_id"].to_numpy()),
        day=_days(rows["last_day"]),
        task=rows["task"].to_numpy(),
        value=rows["boolean_value"].to_numpy(),
        weight=rows["weight"].to_numpy(),
    )


def _days(dates: pa.Array | pa.ChunkedArray, missing: int = NEVER) -> np.ndarray:
    return dates.cast(pa.date32()).cast(pa.int32()).fill_null(missing).to_numpy().astype(np.int64)
