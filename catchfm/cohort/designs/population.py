"""The `population` design: everyone eligible on each 31 December."""

from typing import Any

from catchfm.cohort.database import CohortDatabase
from catchfm.cohort.eligibility import HAS_A_RECORD, IN_A_SPLIT, Rule, apply_criteria, attrition, eligibility, labelled

# With shifted dates, follow-up ends with the patient's own records or cover, and a death leaves nothing unseen.
_OWN_END = """least($end, if(death IS NOT NULL, (death + to_months($gap_months + $horizon_months))::DATE, greatest(
    last_record,
    (SELECT max(covered_to) FROM cover WHERE cover.subject_id = people.subject_id AND year(covered_to) < 9999)
)))"""
_CHOSEN = "$with_train OR split IN ('tuning', 'held_out')"
_YEAR_ENDS = f"""
    WITH followed AS (
        SELECT subject_id, first_record, {{end}} AS followed_to FROM people WHERE {_CHOSEN}
    ), years AS (
        SELECT subject_id, followed_to, unnest(range(year(first_record), year(followed_to) + 1)) AS year FROM followed
    ), calendar AS (
        SELECT year, make_date(year, 12, 31) AS t, (t + to_months($gap_months))::DATE AS gap_end,
               (t + to_months($gap_months + $horizon_months))::DATE AS window_end
        FROM range(1, 9999) AS all_years(year)
    )
    SELECT subject_id, t, t AS last_day, gap_end, window_end
    FROM years JOIN calendar USING (year) WHERE window_end <= followed_to AND gap_end + 1 >= $outcomes_from
"""


def select_population(db: CohortDatabase, table: str, *, with_train: bool) -> dict[str, Any]:
    """Create `table` and `in_gap` and return their part of the audit."""
    rules = [Rule("A 31 December whose outcome window the data covers", "true"), IN_A_SPLIT]
    rules += [rule for rule in eligibility(db) if rule != HAS_A_RECORD]  # the years start at the first record
    if since := db.events.info.get("outcomes_from"):
        rules.append(Rule(f"No target code before {since}", "first_target IS NULL OR first_target >= $outcomes_from"))
    rules.append(Rule("Not diagnosed inside the gap", "diagnosed IS NULL OR diagnosed > gap_end"))
    year_ends = _YEAR_ENDS.format(end=_OWN_END if db.events.info.get("shifted_dates") else "$end")
    apply_criteria(db, "assessed", year_ends, rules, with_train=with_train)

    columns = labelled("diagnosed <= window_end", "window_end")
    db.run(f"CREATE VIEW {table} AS SELECT {columns} FROM assessed WHERE kept")
    db.run(
        f"CREATE VIEW in_gap AS SELECT {columns} FROM assessed WHERE passed = {len(rules) - 1} AND split = 'held_out'"
    )
    steps = attrition(db, "assessed", rules)
    patients = db.value(f"SELECT count(*) FROM people WHERE {_CHOSEN}", with_train=with_train)
    return {"attrition": [{"step": "Patients in the data", "rows": steps[0]["rows"], "patients": patients}, *steps]}
