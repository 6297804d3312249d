"""The `population` design: everyone eligible on each 31 December."""

from typing import Any

from catchfm.cohort.database import CohortDatabase
from catchfm.cohort.eligibility import HAS_A_RECORD, IN_A_SPLIT, Rule, apply_criteria, attrition, eligibility, labelled
from catchfm.cohort.follow_up import followed_to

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
    WHERE t <= observed_to AND window_end <= last_window_end AND gap_end + 1 >= $outcomes_from
"""


def select_population(db: CohortDatabase, table: str, *, with_train: bool) -> dict[str, Any]:
    """Create `table` and `in_gap` and return their part of the audit."""
    rules = [Rule("A 31 December whose outcome window the data covers", "true"), IN_A_SPLIT]
    rules += [rule for rule in eligibility(db) if rule != HAS_A_RECORD]  # the years start at the first record
    if since := db.events.info.get("outcomes_from"):
        rules.append(Rule(f"No target code before {since}", "first_target IS NULL OR first_target >= $outcomes_from"))
    rules.append(
        Rule("Not diagnosed inside the gap", f"diagnosed IS NULL OR diagnosed > least(gap_end, {followed_to(db)})")
    )
    whole_window = db.events.info.get("shifted_dates") and db.config.censoring == "none"
    year_ends = _YEAR_ENDS.format(last_window_end=_WHOLE_WINDOW if whole_window else "$end")
    apply_criteria(db, "assessed", year_ends, rules, with_train=with_train)

    columns = labelled("diagnosed <= least(window_end, followed_to)", _CENSORED)
    rows = f"SELECT {columns} FROM (SELECT *, {followed_to(db)} AS followed_to FROM assessed)"
    db.run(f"CREATE VIEW {table} AS {rows} WHERE kept")
    db.run(f"CREATE VIEW in_gap AS {rows} WHERE passed = {len(rules) - 1}")
    steps = attrition(db, "assessed", rules)
    patients = db.value(f"SELECT count(*) FROM people WHERE {_CHOSEN}", with_train=with_train)
    return {"attrition": [{"step": "Patients in the data", "rows": steps[0]["rows"], "patients": patients}, *steps]}
