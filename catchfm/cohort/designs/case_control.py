"""Case-control designs: each case is indexed at the diagnosis, and t is the gap before it."""

from dataclasses import replace
from typing import Any

from catchfm.cohort.config import WHOLE_RECORD
from catchfm.cohort.database import CohortDatabase
from catchfm.cohort.designs.matching import match_controls
from catchfm.cohort.eligibility import IN_A_SPLIT, Rule, apply_criteria, attrition, eligibility, labelled
from catchfm.cohort.follow_up import followed_to
from catchfm.errors import UserError

# With no gap t is the day before, or the diagnosis itself would be in the input.
_INDEXED = """
    SELECT subject_id, diagnosed IS NOT NULL AS is_case, coalesce(diagnosed, last_record) AS index_date,
           least((index_date - to_months($gap_months))::DATE, index_date - 1) AS t, t AS last_day
    FROM people WHERE diagnosed IS NOT NULL OR ($sampling = 'last_record' AND last_record IS NOT NULL)
"""
_VISIT_EACH_YEAR = f"""NOT EXISTS (
    FROM range(if($history_months < {WHOLE_RECORD}, $history_months // 12, 5)) AS years(back) WHERE NOT EXISTS (
        FROM visits AS visit WHERE visit.subject_id = described.subject_id
        AND visit.day > t - to_years(back::INTEGER + 1) AND visit.day <= t - to_years(back::INTEGER)))"""
_COLUMNS = f"{labelled('is_case')}, 1::FLOAT AS weight, index_date"


def select_cases_and_controls(db: CohortDatabase) -> dict[str, Any]:
    """Create `selected`, and return its part of the audit."""
    config = db.config
    db = replace(db, config=config.for_cases_and_controls())
    if config.sampling == "matched" and db.events.info.get("shifted_dates"):
        raise UserError(
            f"cohort.design={config.design} gives controls their case's date, but this source shifts each patient's "
            "dates: use cohort.design=population."
        )
    first = "Diagnosed" if config.sampling == "matched" else "Diagnosed, or has a last record"
    shared = _shared_rules(db)
    rules = [Rule(first, "true"), IN_A_SPLIT, *shared]
    if config.sampling == "last_record":
        rules.append(Rule("A case, or fit to be a control", f"is_case OR ({_may_be_control(db)})"))
    apply_criteria(db, "indexed", _INDEXED, rules)
    patients = db.value("SELECT count(*) FROM people")
    steps = [{"step": "Patients in the data", "rows": patients, "patients": patients}]
    steps += attrition(db, "indexed", rules)
    # The design takes each row to be followed up to its index date.
    followed = f"SELECT *, greatest({followed_to(db)}, index_date) AS followed_to"
    if config.sampling == "last_record":
        db.create("selected", f"SELECT {_COLUMNS} FROM ({followed} FROM indexed) WHERE kept")
        return {"attrition": steps}

    widened = match_controls(db, shared, _may_be_control(db))
    db.create("selected", f"SELECT {_COLUMNS}, match_id FROM ({followed} FROM matched)")
    count = "SELECT $step AS step, count(*) AS rows, count(DISTINCT subject_id) AS patients FROM selected"
    cases = db.records(f"{count} WHERE boolean_value", step="Has a control")
    everyone = db.records(count, step="Cases and their controls")
    unmatched = steps[-1]["rows"] - cases[0]["rows"]
    return {"attrition": steps + cases + everyone, "unmatched_cases": unmatched, "widened_cases": widened}


def _shared_rules(db: CohortDatabase) -> list[Rule]:
    """What cases and controls alike must pass."""
    config = db.config
    rules = eligibility(db)
    if since := db.events.info.get("outcomes_from"):
        rules.insert(0, Rule(f"Index date from {since} on", "index_date >= $outcomes_from"))
    if config.test_from and not db.is_before_test:
        rules.insert(0, Rule(f"Assessed from {config.test_from} on", "t >= $first_time"))
    if config.enrolment_months and db.span.has_cover:
        covered = "covered_from <= index_date - to_months($enrolment_months) AND covered_to >= index_date - 1"
        rules.append(Rule(f"Covered throughout the {config.enrolment_months} months before the index date", covered))
    if config.visit_each_year:
        rules.append(Rule("A visit in each year of the history window", _VISIT_EACH_YEAR))
    return rules


def _may_be_control(db: CohortDatabase) -> str:
    assert db.config.outcome
    never = db.config.controls_never
    if never == "none":
        return "true"
    if never == "outcome" or not db.config.outcome["cancer"]:
        return "first_target IS NULL"
    return f"first_target IS NULL AND first_{never} IS NULL"
