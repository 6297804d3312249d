"""Who can be scored on a given day."""

from datetime import date
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from catchfm.base.partitions import Work
from catchfm.base.storage import write_json
from catchfm.cohort.codes import classify_codes
from catchfm.cohort.config import CohortConfig
from catchfm.cohort.database import CohortDatabase, open_database
from catchfm.cohort.eligibility import FEATURES, Rule, apply_criteria, eligibility
from catchfm.cohort.partitions import by_partition
from catchfm.cohort.people import choose_task, summarise_people
from catchfm.cohort.splits import list_patients
from catchfm.errors import UserError
from catchfm.sources.checks.span import Span
from catchfm.sources.config import DataConfig
from catchfm.sources.events import Events

_NOT_DEAD = Rule("No recorded death", "death IS NULL", "died")


def write_eligible(
    events: Events, data: DataConfig, config: CohortConfig, day: date | None, work: Work, folder: Path
) -> None:
    """Write rows.parquet, and left_out.parquet, whose `passed` is a place in reasons.json.

    With no day, each person's t is their last visit, but they must still be here when the data ends.
    """
    if day:
        span = Span(events, data)
        span.require_day(day)
        if day < date.fromisoformat(events.info["first_record"]):
            raise UserError(f"Nobody can be scored on {day}: give --as-of a day from {span.start} to {span.end}.")
    with open_database(events, data, config, folder) as db:
        list_patients(db)
        classify_codes(db, [config.outcome or {}])
        reasons, *_ = by_partition(db, work, partial(_assess, day), ["patients", "kinds"], {"assessed": ""})
        people = "FROM assessed JOIN patients USING (subject_id) WHERE kept = $kept ORDER BY subject_id"
        rows = db.table(
            f"SELECT subject_id, t::TIMESTAMP AS prediction_time, {FEATURES}, source_id {people}", kept=True
        )
        pq.write_table(rows, folder / "rows.parquet")
        pq.write_table(db.table(f"SELECT source_id, passed {people}", kept=False), folder / "left_out.parquet")
    write_json(folder / "reasons.json", reasons)


def _assess(day: date | None, db: CohortDatabase) -> list[str]:
    """Create `assessed`, and return the reason of each rule."""
    summarise_people(db, "patients", 1, db.span.start, day or db.end)
    choose_task(db, 0)
    today = "t" if day or not db.end else "$end::DATE"
    rules = eligibility(db, today)
    if not day:
        rules = [_NOT_DEAD if rule.reason == _NOT_DEAD.reason else rule for rule in rules]
    candidates = "SELECT subject_id, coalesce($day::DATE, last_record) AS t, t AS last_day FROM people"
    apply_criteria(db, "assessed", candidates, rules, today, day=day)
    return [rule.reason for rule in rules]
