"""How long each person is followed, and what is seen in that time."""

from pathlib import Path

from catchfm.cohort.database import OPEN_COVER, CohortDatabase

# Cover is often closed at the end of the month before a death.
_LEAVES = "if(death - {0} BETWEEN 1 AND 31, death, {0})"
_OWN_END = "coalesce(death, greatest(last_record, last_closed), DATE '0001-01-01')"
_ENDS = f"""
    WITH periods AS (
        SELECT subject_id, max(covered_to) AS last_covered, max(nullif(covered_to, {OPEN_COVER})) AS last_closed
        FROM cover GROUP BY subject_id
    )
    SELECT *, least($end, if($shifted, {_OWN_END}, NULL)) AS observed_to, NULL::DATE AS left_silently
    FROM persons LEFT JOIN periods USING (subject_id)
"""
_PATIENTS = """
    WITH breaks AS (
        SELECT subject_id, list(covered_to ORDER BY covered_to) AS breaks
        FROM cover JOIN people USING (subject_id)
        WHERE covered_to < least(last_covered, observed_to) AND $censoring <> 'none' GROUP BY subject_id
    )
    SELECT subject_id, split, first_record, death, {followed_to} AS followed_to, breaks, diagnosed, first_target
    FROM people LEFT JOIN breaks USING (subject_id) ORDER BY subject_id
"""

# SQL on a table with t, followed_to, death and diagnosed.
TIMES = """
    if(diagnosed > t AND diagnosed <= followed_to, diagnosed - t, NULL)::INTEGER AS days_to_outcome,
    if(death <= followed_to, greatest(death - t, 0), NULL)::INTEGER AS days_to_death,
    greatest(followed_to - t, 0)::INTEGER AS days_to_end
"""


def find_ends(db: CohortDatabase) -> None:
    """Give `persons` the last day of their data, `observed_to`, and an empty column for those who `left_silently`."""
    db.create("persons", _ENDS, shifted=bool(db.events.info.get("shifted_dates")))


def followed_to(db: CohortDatabase, covered_to: str = "coalesce(covered_to, t)") -> str:
    """SQL for the last day of follow-up of someone whose cover ends then. It reads the columns of `persons`."""
    if db.config.censoring == "none" or not db.span.has_cover:
        return "least(observed_to, left_silently)"
    return f"least(observed_to, left_silently, {_LEAVES.format(covered_to)})"


def write_follow_up(db: CohortDatabase, file: Path) -> None:
    db.write(_PATIENTS.format(followed_to=followed_to(db, "coalesce(last_covered, first_record)")), file)
