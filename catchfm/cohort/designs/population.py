"""The `population` design: everyone eligible on each 31 December."""

from datetime import date
from typing import Any

from catchfm.cohort.database import CohortDatabase
from catchfm.cohort.eligibility import (
    IN_A_SPLIT,
    Rule,
    apply_criteria,
    assessed,
    attrition,
    labelled,
    person_rules,
    task_rules,
)
from catchfm.cohort.follow_up import followed_to
from catchfm.cohort.people import of_task

# Where nothing is censored, someone with shifted dates needs the whole window, and a death leaves nothing unseen.
_WHOLE_WINDOW = "least($end, coalesce((death + to_months($gap_months + $horizon_months))::DATE, observed_to))"
_CENSORED = "followed_to < window_end AND days_to_outcome IS NULL AND days_to_death IS NULL"
_CHOSEN = "$with_train OR split IN ('tuning', 'held_out')"
_YEAR_ENDS = f"""
    WITH years AS (
        SELECT subject_id, observed_to, {{last_window_end}} AS last_window_end,
               unnest(range(year(first_record), year(observed_to) + 1)) AS year
        FROM persons WHERE {_CHOSEN}
    ), calendar AS (
        SELECT year, make_date(year, 12, 31) AS t, (t + to_months($gap_months))::DATE AS gap_end,
               (t + to_months($gap_months + $horizon_months))::DATE AS window_end
        FROM range(1, 9999) AS all_years(year)
    )
    SELECT subject_id, t, t AS last_day, gap_end, window_end FROM years JOIN calendar USING (year)
    WHERE t BETWEEN $first_time AND observed_to AND window_end <= last_window_end AND gap_end + 1 >= $outcomes_from
"""
# What the tasks' rules and rows read, in the order of the rows.
_ELIGIBLE = """
    SELECT subject_id, t, last_day, gap_end, window_end, split, age, sex, visits, first_record, last_visit, death,
           first_malignancy, COLUMNS('^(first_target|diagnosed)_'), {followed_to} AS followed_to
    FROM assessed WHERE kept ORDER BY subject_id, t
"""


def find_eligible(db: CohortDatabase, *, with_train: bool) -> list[dict[str, Any]]:
    """Create `eligible`: the rows that pass the rules which all tasks share. Returns the attrition so far."""
    rules = [Rule("A 31 December whose outcome window the data covers", "true"), IN_A_SPLIT, *person_rules(db)]
    whole_window = db.events.info.get("shifted_dates") and db.config.censoring == "none"
    year_ends = _YEAR_ENDS.format(last_window_end=_WHOLE_WINDOW if whole_window else "$end")
    apply_criteria(db, "assessed", year_ends, rules, people="persons", with_train=with_train)
    db.create("eligible", _ELIGIBLE.format(followed_to=followed_to(db)))
    steps = attrition(db, "assessed", rules)
    db.run("DROP TABLE assessed")
    patients = db.value(f"SELECT count(*) FROM persons WHERE {_CHOSEN}", with_train=with_train)
    return [{"step": "Patients in the data", "rows": steps[0]["rows"], "patients": patients}, *steps]


def censor_silent_leavers(db: CohortDatabase) -> None:
    """End the follow-up of the `eligible` rows of those who are now known to have `left_silently`."""
    db.run(
        """UPDATE eligible SET followed_to = left_silently FROM persons
           WHERE eligible.subject_id = persons.subject_id AND left_silently < followed_to"""
    )


def select_population(db: CohortDatabase, number: int) -> list[dict[str, Any]]:
    """Create that task's `population` and `in_gap` as views of `eligible`, and return the rest of the attrition."""
    rules = task_rules(db)
    if since := db.events.info.get("outcomes_from"):
        condition = f"first_target IS NULL OR first_target >= DATE '{date.fromisoformat(since)}'"
        rules.append(Rule(f"No target code before {since}", condition))
    rules.append(Rule("Not diagnosed inside the gap", "diagnosed IS NULL OR diagnosed > least(gap_end, followed_to)"))
    db.run(f"CREATE OR REPLACE VIEW for_task AS {assessed(of_task('eligible', number), rules)}")
    rows = f"SELECT {labelled('diagnosed <= least(window_end, followed_to)', _CENSORED)} FROM for_task"
    db.run(f"CREATE OR REPLACE VIEW population AS {rows} WHERE kept")
    db.run(f"CREATE OR REPLACE VIEW in_gap AS {rows} WHERE passed = {len(rules) - 1}")
    return attrition(db, "for_task", rules)
