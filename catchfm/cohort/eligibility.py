"""The rules for who is eligible at a prediction time, which every design and scoring share."""

from typing import Any, NamedTuple

from catchfm.cohort.database import CohortDatabase
from catchfm.cohort.follow_up import TIMES
from catchfm.errors import UserError


class Rule(NamedTuple):
    step: str  # who is left, for the attrition table
    condition: str  # SQL on the columns of `_DESCRIBED`; null fails
    reason: str = ""  # who is not, for scoring


# Months count as 31 days, so that the age is a whole number exactly on a birthday.
_AGE = "year(t) - year(birth) + (31 * (month(t) - month(birth)) + day(t) - day(birth)) / 372"

IN_A_SPLIT = Rule("In train, tuning or held_out", "split IN ('train', 'tuning', 'held_out')")
HAS_A_RECORD = Rule("Has a record by t", "first_record <= t", "no record yet")

FEATURES = """
    last_day, age, sex, visits::INTEGER AS visits, greatest(t - first_record, 0)::INTEGER AS history_days,
    (last_day - last_visit)::INTEGER AS days_since_visit, coalesce(first_malignancy <= last_day, false) AS prior_cancer
"""
_WINDOWS = """
    SELECT DISTINCT subject_id, last_day, (last_day - to_months($history_months))::DATE AS opens FROM candidates
"""
_DESCRIBED = f"""
    WITH counted AS (
        SELECT subject_id, last_day, count(*) AS visits, max(day) AS last_visit
        FROM visits JOIN windows USING (subject_id) WHERE day > opens AND day <= last_day GROUP BY ALL
    )
    SELECT candidates.*, person.* EXCLUDE (subject_id, source_id, id_hash, part), {_AGE} AS age,
           covered_from, covered_to, coalesce(counted.visits, 0) AS visits, last_visit
    FROM candidates
    JOIN {{people}} AS person USING (subject_id)
    LEFT JOIN counted USING (subject_id, last_day)
    LEFT JOIN cover ON cover.subject_id = candidates.subject_id AND {{today}} BETWEEN covered_from AND covered_to
"""


def eligibility(db: CohortDatabase, today: str = "t") -> list[Rule]:
    """`today` is SQL for the day on which a person must still be here, where that is later than their own t."""
    return [HAS_A_RECORD, *person_rules(db, today), *task_rules(db)]


def person_rules(db: CohortDatabase, today: str = "t") -> list[Rule]:
    """Those that are the same for every task."""
    config = db.config
    rules = [
        Rule(f"Aged {config.min_age} or older", "age IS NULL OR age >= $min_age", f"under {config.min_age}"),
        Rule("Alive", f"death IS NULL OR death > {today}", "died"),
    ]
    if db.span.has_cover:
        rules.append(Rule("Covered", "covered_to IS NOT NULL", "not covered"))
    return [
        *rules,
        Rule(
            f"First record at least {config.min_history_months} months earlier",
            "first_record <= t - to_months($min_history_months)",
            f"under {config.min_history_months} months of history",
        ),
        Rule(
            f"A visit in the last {db.seen_within_months} months",
            f"last_visit > {today} - to_months($seen_within_months)",
            f"no visit in the last {db.seen_within_months} months",
        ),
        *optional_rules(db),
    ]


def optional_rules(db: CohortDatabase) -> list[Rule]:
    """Those that only a config asks for."""
    config = db.config
    rules = []
    if config.max_age is not None:
        if not db.events.info["people_with"]["birth"]:
            raise UserError("cohort.max_age needs ages, but nobody has a date of birth: supply those or remove it.")
        rules.append(
            Rule(f"Aged {config.max_age} or younger", "age IS NULL OR age < $max_age + 1", f"over {config.max_age}")
        )
    if config.require:
        rules.append(Rule("A required code so far", "first_required <= last_day", "no required code"))
    if config.exclude:
        rules.append(
            Rule("No excluded code so far", "first_excluded IS NULL OR first_excluded > last_day", "excluded code")
        )
    return rules


def task_rules(db: CohortDatabase) -> list[Rule]:
    config = db.config
    assert config.outcome
    rules = sex_rules(db)
    rules.append(Rule("No target code so far", "first_target IS NULL OR first_target > t", "already diagnosed"))
    if config.outcome["cancer"] and not config.prior_cancer:
        rules.append(Rule("No malignancy so far", "first_malignancy IS NULL OR first_malignancy > t", "earlier cancer"))
    return rules


def sex_rules(db: CohortDatabase) -> list[Rule]:
    if not (sex := db.config.only_sex):
        return []
    if not db.events.info["people_with"]["sex"]:
        raise UserError(
            f"The task {db.config.name} is for {sex} patients only, but nobody in these records has a sex. "
            "Supply it (see data.columns.sex), or set cohort.sex=any."
        )
    return [
        Rule("Of known sex", "sex IS NOT NULL", "sex unknown"),
        Rule(sex.capitalize(), f"sex = '{sex[0].upper()}'", f"not {sex}"),
    ]


def apply_criteria(
    db: CohortDatabase,
    table: str,
    candidates: str,
    rules: list[Rule],
    today: str = "t",
    people: str = "people",
    **values: Any,
) -> None:
    """Create a table of the candidates (subject_id, t, last_day, ...), described, and how many rules each `passed`."""
    # Stored first, as DuckDB otherwise misjudges their number and hashes every visit instead.
    db.create("candidates", candidates, **values)
    db.create("windows", _WINDOWS)
    db.create(table, assessed(f"({_DESCRIBED.format(today=today, people=people)})", rules))
    db.run("DROP TABLE candidates; DROP TABLE windows")


def assessed(described: str, rules: list[Rule]) -> str:
    """SQL for these rows with the number of rules that each `passed`, and whether it is `kept`."""
    failures = " ".join(f"WHEN ({rule.condition}) IS NOT true THEN {index}" for index, rule in enumerate(rules))
    return f"""SELECT *, passed = {len(rules)} AS kept FROM (
        SELECT *, (CASE {failures} ELSE {len(rules)} END)::TINYINT AS passed FROM {described} AS described)"""


def attrition(db: CohortDatabase, table: str, rules: list[Rule]) -> list[dict[str, Any]]:
    """The rows and patients of an assessed table that are left after each rule."""
    rows = dict(db.run(f"SELECT passed, count(*) FROM {table} GROUP BY ALL").fetchall())
    furthest = f"SELECT max(passed) AS passed FROM {table} GROUP BY subject_id"
    patients = dict(db.run(f"SELECT passed, count(*) FROM ({furthest}) GROUP BY ALL").fetchall())
    return [
        {
            "step": rule.step,
            "rows": sum(count for passed, count in rows.items() if passed > index),
            "patients": sum(count for passed, count in patients.items() if passed > index),
        }
        for index, rule in enumerate(rules)
    ]


def labelled(label: str, censored: str = "false") -> str:
    """SQL for a cohort's columns but the weight, from those of an assessed table with `followed_to`."""
    return f"""
        subject_id, t::TIMESTAMP AS prediction_time, coalesce({label}, false) AS boolean_value, split, {FEATURES},
        {TIMES}, {censored} AS censored, if(boolean_value, days_to_outcome, NULL) AS days_to_diagnosis
    """
