"""Who can be scored on a given day."""

from datetime import date
from pathlib import Path
from typing import Literal

import pyarrow as pa

from catchfm.cohort.config import CohortConfig
from catchfm.cohort.database import open_database
from catchfm.cohort.eligibility import FEATURES, Rule, apply_criteria, eligibility
from catchfm.cohort.people import choose_task, summarise_people
from catchfm.cohort.splits import list_patients
from catchfm.errors import UserError
from catchfm.sources.checks.span import Span
from catchfm.sources.config import DataConfig
from catchfm.sources.events import Events

_NOT_DEAD = Rule("No recorded death", "death IS NULL", "died")


def eligible_rows(
    events: Events, data: DataConfig, config: CohortConfig, as_of: date | Literal["last"]
) -> tuple[pa.Table, pa.Table]:
    """With `last`, each person's t is their last visit, but they must still be here when the data ends."""
    if as_of != "last" and not isinstance(as_of, date):
        raise UserError(f"--as-of must be a date such as 2013-12-31, or 'last', not '{as_of}'.")
    day = as_of if isinstance(as_of, date) else None
    span = Span(events, data)
    if day:
        span.require_day(day)
        if day < date.fromisoformat(events.info["first_record"]):
            raise UserError(f"Nobody can be scored on {day}: give --as-of a day from {span.start} to {span.end}.")
    scratch = Path(data.cache).expanduser()
    scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open_database(events, data, config, scratch) as db:
        list_patients(db)
        summarise_people(db, "patients", [config.outcome or {}], span.start, day or span.end)
        choose_task(db, 0)
        today = "t" if day or not span.end else "$end::DATE"
        rules = eligibility(db, today)
        if not day:
            rules = [_NOT_DEAD if rule.reason == _NOT_DEAD.reason else rule for rule in rules]
        candidates = "SELECT subject_id, coalesce($day::DATE, last_record) AS t, t AS last_day FROM people"
        apply_criteria(db, "assessed", candidates, rules, today, day=day)
        rows = db.table(
            f"""SELECT subject_id, t::TIMESTAMP AS prediction_time, {FEATURES}, source_id
                FROM assessed JOIN patients USING (subject_id) WHERE kept ORDER BY subject_id"""
        )
        failed = db.table(
            "SELECT source_id, passed FROM assessed JOIN patients USING (subject_id) WHERE NOT kept ORDER BY subject_id"
        )
    reasons = pa.DictionaryArray.from_arrays(failed["passed"].to_numpy(), [rule.reason for rule in rules])
    return rows, pa.table({"source_id": failed["source_id"], "reason": reasons})
