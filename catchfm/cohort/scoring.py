"""Who can be scored on a given day."""

from datetime import date
from pathlib import Path
from typing import Literal

import pyarrow as pa

from catchfm.cohort.config import CohortConfig
from catchfm.cohort.eligibility import FEATURES, eligibility, judge
from catchfm.cohort.people import summarise_people
from catchfm.cohort.splits import list_patients
from catchfm.cohort.study import open_study
from catchfm.errors import UserError
from catchfm.progress import console
from catchfm.sources.config import DataConfig
from catchfm.sources.events import Events


def eligible_rows(
    events: Events, data: DataConfig, config: CohortConfig, as_of: date | Literal["last"]
) -> tuple[pa.Table, dict[str, int]]:
    if as_of != "last" and not isinstance(as_of, date):
        raise UserError(f"--as-of must be a date such as 2013-12-31, or 'last', not '{as_of}'.")
    day = as_of if isinstance(as_of, date) else None
    if day and events.info.get("shifted_dates"):
        raise UserError("This source shifts each patient's dates, so a calendar day means nothing: use --as-of last.")
    scratch = Path(data.cache).expanduser()
    scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open_study(events, data, config, scratch) as study:
        if day and data.end and study.end and day > study.end:
            raise UserError(f"--as-of {day} is after data.end={study.end}: change one of the two.")
        list_patients(study)
        summarise_people(study, "patients", day or study.end)
        rules = eligibility(study)
        candidates = "SELECT subject_id, coalesce($day::DATE, last_record) AS t, t AS last_day FROM people"
        judge(study, "judged", candidates, rules, day=day)
        rows = study.table(
            f"""SELECT subject_id, t::TIMESTAMP AS prediction_time, {FEATURES}, source_id
                FROM judged JOIN patients USING (subject_id) WHERE kept ORDER BY subject_id"""
        )
        failed = study.run("SELECT passed, count(*) FROM judged WHERE NOT kept GROUP BY ALL ORDER BY ALL").fetchall()
        first = study.value("SELECT min(day) FROM visits")
    if day and study.end and first and not first <= day <= study.end:
        if not rows.num_rows:
            raise UserError(f"Nobody can be scored on {day}: give --as-of a day from {first} to {study.end}.")
        console.print(f"The records end on {study.end}, so the last {(day - study.end).days:,} days look empty.")
    return rows, {rules[passed].reason: count for passed, count in failed}
