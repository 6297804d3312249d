"""A cohort made of a user's labels. They are taken as they are, under no rule that the config does not name."""

from typing import Any

import pyarrow as pa

from catchfm.cohort.database import CohortDatabase
from catchfm.cohort.eligibility import FEATURES, IN_A_SPLIT, apply_criteria, attrition, optional_rules, sex_rules
from catchfm.cohort.follow_up import TIMES, followed_to
from catchfm.cohort.labels import read_labels
from catchfm.errors import UserError

# Models see whole days, so a day that goes on after the prediction time is hidden altogether.
_CANDIDATES = """
    WITH known AS (
        SELECT DISTINCT people.subject_id, prediction_time, boolean_value, prediction_time::DATE AS t
        FROM labels JOIN people ON labels.subject_id = people.{key}
    )
    SELECT known.*, if(latest > prediction_time, t - 1, t) AS last_day
    FROM known LEFT JOIN (SELECT subject_id, day AS t, latest FROM days) USING (subject_id, t)
"""


def select_labelled(db: CohortDatabase) -> dict[str, Any]:
    """Create `selected` and return its part of the audit."""
    assert db.config.labels
    labels = read_labels(db.config.labels)
    db.connection.register("labels", labels)
    conflicts = db.value(
        """SELECT count(*) FROM (
               FROM labels SELECT subject_id, prediction_time GROUP BY ALL HAVING count(DISTINCT boolean_value) > 1)"""
    )
    if conflicts:
        raise UserError(
            f"cohort.labels has both true and false for {conflicts:,} pairs of subject_id and prediction_time: "
            "give it the labels of one task."
        )
    key = "subject_id" if pa.types.is_integer(labels["subject_id"].type) else "source_id"
    rules = [IN_A_SPLIT, *optional_rules(db), *(sex_rules(db) if db.config.sex else [])]
    apply_criteria(db, "assessed", _CANDIDATES.format(key=key), rules)
    db.run(
        f"""CREATE OR REPLACE VIEW selected AS
            SELECT subject_id, prediction_time, boolean_value, split, {FEATURES},
                   {TIMES}, false AS censored, NULL::INTEGER AS days_to_diagnosis, 1::FLOAT AS weight
            FROM (SELECT *, {followed_to(db)} AS followed_to FROM assessed) WHERE kept"""
    )
    sources = {
        "Rows of the label files": "labels",
        "Without repeated rows": "(SELECT DISTINCT * FROM labels)",
        "Patient is in the data": "assessed",
    }
    count = "SELECT $step AS step, count(*) AS rows, count(DISTINCT subject_id) AS patients FROM "
    steps = [db.records(count + source, step=step)[0] for step, source in sources.items()]
    if not steps[-1]["rows"]:
        raise UserError(
            f"None of the {steps[0]['patients']:,} patients of cohort.labels is in the data: their subject_id must be "
            "the MEDS dataset's integer, or the source's own ID as text."
        )
    return {"attrition": [*steps, *attrition(db, "assessed", rules)]}
