"""Reduces the events, in one scan, to what the rules need: visits, periods of cover and a row for each person."""

from datetime import date

from catchfm.cohort.codes import Kind, classify_codes
from catchfm.cohort.database import EVENTS, CohortDatabase
from catchfm.cohort.follow_up import find_ends

_DAYS = f"""
    SELECT subject_id, time::DATE AS day, bit_or(kind) AS kind FROM {EVENTS} JOIN kinds USING (code) GROUP BY ALL
"""
_COVER = f"""
    WITH starts AS (SELECT subject_id, day FROM days WHERE kind & {Kind.COVERAGE_START} > 0 AND $has_cover),
         stops AS (SELECT subject_id, day FROM days WHERE kind & {Kind.COVERAGE_END} > 0)
    SELECT starts.subject_id, starts.day AS covered_from, coalesce(min(stops.day), DATE '9999-12-31') AS covered_to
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
               min(day) FILTER (WHERE kind & {Kind.TARGET} > 0) AS first_code,
               min(day) FILTER (WHERE kind & {Kind.TARGET | Kind.REGISTERED | Kind.HISTORY} > 0) AS first_target,
               min(day) FILTER (WHERE kind & {Kind.MALIGNANCY} > 0) AS first_malignancy,
               min(day) FILTER (WHERE kind & {Kind.NEOPLASM} > 0) AS first_neoplasm,
               count(*) FILTER (WHERE kind & {Kind.TARGET} > 0) > 1 AS repeated,
               bool_or(kind & {Kind.REGISTERED} > 0) AS registered
        FROM days WHERE kind > {Kind.RECORD} AND day <= $until GROUP BY subject_id
    )
    SELECT * EXCLUDE (first_code, repeated, registered),
           CASE WHEN $confirm = 'none'
                  OR ($confirm IN ('second_code', 'either') AND repeated)
                  OR ($confirm IN ('registry', 'either') AND registered) THEN first_code END AS diagnosed
    FROM {{everyone}}
    LEFT JOIN records USING (subject_id) LEFT JOIN facts USING (subject_id) LEFT JOIN diseases USING (subject_id)
"""


def summarise_people(db: CohortDatabase, everyone: str, since: date | None, until: date | None) -> None:
    """Create `visits`, `cover`, and `people`: the table `everyone` with each person's key dates up to `until`.

    `first_target` is any mention of the outcome. `diagnosed` is the day of the first code, if the case is confirmed.
    """
    classify_codes(db)
    _reduce_to_days(db)
    db.run(f"CREATE VIEW visits AS SELECT subject_id, day FROM days WHERE kind & {Kind.RECORD} > 0")
    db.create("cover", _COVER, has_cover=db.span.has_cover)
    db.create(
        "persons",
        _PEOPLE.format(everyone=everyone),
        since=since or date.min,
        until=until or date.max,
        from_cover=db.config.history_from == "cover",
    )
    find_ends(db)
    db.run("CREATE VIEW people AS FROM persons")


def _reduce_to_days(db: CohortDatabase) -> None:
    """A few files at a time: no patient spans two, and small hash tables keep the time linear and the memory flat."""
    db.run("CREATE TABLE days (subject_id BIGINT, day DATE, kind SMALLINT)")
    files = db.event_files
    step = 2 * db.value("SELECT current_setting('threads')")
    for start in range(0, len(files), step):
        db.run(f"INSERT INTO days {_DAYS}", event_files=files[start : start + step])
