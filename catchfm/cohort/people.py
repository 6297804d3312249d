"""Reduces the events, in one scan, to what the rules need: visits, periods of cover and a row for each person."""

from datetime import date

from catchfm.cohort.codes import Kind
from catchfm.cohort.database import EVENTS, OPEN_COVER, CohortDatabase

_DAYS = f"""
    SELECT subject_id, time::DATE AS day, {{columns}} FROM {EVENTS} JOIN kinds USING (code) GROUP BY ALL
"""
_COVER = f"""
    WITH starts AS (SELECT subject_id, day FROM days WHERE kind & {Kind.COVERAGE_START} > 0 AND $has_cover),
         stops AS (SELECT subject_id, day FROM days WHERE kind & {Kind.COVERAGE_END} > 0)
    SELECT starts.subject_id, starts.day AS covered_from, coalesce(min(stops.day), {OPEN_COVER}) AS covered_to
    FROM starts LEFT JOIN stops ON starts.subject_id = stops.subject_id AND stops.day >= starts.day
    GROUP BY starts.subject_id, starts.day
"""
_PEOPLE = f"""
    WITH joined AS (
        SELECT subject_id, min(covered_from) AS joined FROM cover WHERE $from_cover GROUP BY subject_id
    ), records AS (
        -- An entry that was dated back to before the data or the person's cover began is no sign of being observed.
        SELECT subject_id, min(day) FILTER (WHERE day >= greatest($since, joined)) AS first_record,
               max(day) AS last_record
        FROM visits LEFT JOIN joined USING (subject_id) WHERE day <= $until GROUP BY subject_id
    ), facts AS (
        SELECT subject_id,
               min(day) FILTER (WHERE kind & {Kind.BIRTH} > 0) AS birth,
               min(day) FILTER (WHERE kind & {Kind.DEATH} > 0) AS death,
               CASE bit_or(kind) & {Kind.FEMALE | Kind.MALE}
                   WHEN {Kind.FEMALE} THEN 'F' WHEN {Kind.MALE} THEN 'M' END AS sex
        FROM days WHERE kind >= {Kind.BIRTH} GROUP BY subject_id
    ), diseases AS (
        SELECT subject_id,
               min(day) FILTER (WHERE kind & {Kind.MALIGNANCY} > 0) AS first_malignancy,
               min(day) FILTER (WHERE kind & {Kind.NEOPLASM} > 0) AS first_neoplasm,
               min(day) FILTER (WHERE kind & {Kind.REQUIRED} > 0) AS first_required,
               min(day) FILTER (WHERE kind & {Kind.EXCLUDED} > 0) AS first_excluded,
               {{outcomes}}
        FROM days WHERE kind > {Kind.RECORD} AND day <= $until GROUP BY subject_id
    )
    FROM {{everyone}}
    LEFT JOIN records USING (subject_id) LEFT JOIN facts USING (subject_id) LEFT JOIN diseases USING (subject_id)
"""
_OUTCOME = f"""
    min(day) FILTER (WHERE kind_{{0}} > 0) AS first_target_{{0}},
    CASE WHEN $confirm = 'none'
           OR ($confirm IN ('second_code', 'either') AND count(*) FILTER (WHERE kind_{{0}} & {Kind.TARGET} > 0) > 1)
           OR ($confirm IN ('registry', 'either') AND bool_or(kind_{{0}} & {Kind.REGISTERED} > 0))
         THEN min(day) FILTER (WHERE kind_{{0}} & {Kind.TARGET} > 0) END AS diagnosed_{{0}}
"""


def summarise_people(db: CohortDatabase, everyone: str, tasks: int, since: date | None, until: date | None) -> None:
    """Create `visits`, `cover`, and `persons`: the table `everyone` with each person's key dates up to `until`.

    For the outcome of each number in `kinds`, first_target_N is any mention of it, and diagnosed_N is the day of the
    first code, if the case is confirmed.
    """
    _reduce_to_days(db, tasks)
    if db.is_before_test:
        db.run("DELETE FROM days WHERE day > $end")
    define_visits(db)
    db.create("cover", _COVER, has_cover=db.span.has_cover)
    db.create(
        "persons",
        _PEOPLE.format(everyone=everyone, outcomes=", ".join(map(_OUTCOME.format, range(tasks)))),
        since=since or date.min,
        until=until or date.max,
        from_cover=db.config.history_from == "cover",
    )


def define_visits(db: CohortDatabase) -> None:
    """Create `visits`: those `days` that hold a record which models may read."""
    is_visit = f"kind & {Kind.RECORD} > 0 AND day >= DATE '{db.span.first_day_read}'"
    db.run(f"CREATE OR REPLACE VIEW visits AS SELECT subject_id, day FROM days WHERE {is_visit}")


def of_task(table: str, number: int) -> str:
    """SQL for `persons`, or for a table made from it, with that task's dates as `first_target` and `diagnosed`."""
    return f"(SELECT *, first_target_{number} AS first_target, diagnosed_{number} AS diagnosed FROM {table})"


def choose_task(db: CohortDatabase, number: int) -> None:
    """Create `people`: the `persons` as that task sees them."""
    db.run(f"CREATE OR REPLACE VIEW people AS FROM {of_task('persons', number)}")


def _reduce_to_days(db: CohortDatabase, tasks: int) -> None:
    """A few files at a time: no patient spans two, and small hash tables keep the time linear and the memory flat."""
    columns = [f"bit_or({name}) AS {name}" for name in ("kind", *(f"kind_{number}" for number in range(tasks)))]
    if db.config.labels:
        columns.append(f"max(time) FILTER (WHERE kind & {Kind.RECORD} > 0) AS latest")
    days = _DAYS.format(columns=", ".join(columns))
    files = db.event_files
    step = 2 * db.value("SELECT current_setting('threads')")
    db.create("days", days, event_files=files[:step])
    for start in range(step, len(files), step):
        db.run(f"INSERT INTO days {days}", event_files=files[start : start + step])
