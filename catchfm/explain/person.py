"""The visits and codes that raised and lowered one person's risk."""

from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catchfm.data.patient_codes import PatientCodes
from catchfm.data.views.descriptions import described
from catchfm.errors import UserError
from catchfm.explain.attribution import Explainer
from catchfm.explain.charts import timeline
from catchfm.explain.integration import TOLERANCE
from catchfm.explain.people import ExplainedRun
from catchfm.explain.wording import Wording
from catchfm.report.pages import write_page
from catchfm.report.tables import write_csv
from catchfm.sources.tables.id_files import listed_ids


def write_person(run: ExplainedRun, out: Path, shown_id: str, *, as_of: str, method: str | None) -> float:
    """Write person.csv and person.html, which only their owner can read, and return the completeness error."""
    explainer = Explainer(run.model, method)
    everyone = run.eligible(as_of)
    row = _row_of(shown_id, everyone.rows["source_id"])
    if row < 0:
        raise UserError(
            f"None of the {len(everyone):,} people eligible as of {as_of} has that ID. "
            "Give a subject_id from the ranked list, with that list's --as-of and data."
        )
    person = everyone[np.array([row])]
    history = person.samples.cut(np.array([0]))
    result = explainer(history)
    patient_codes = PatientCodes.of(history)
    named = described(run.model.vocabulary)
    days = (person.samples.last_days[0] - history.days_before).astype("datetime64[D]")
    words = pa.array(Wording(run.model.vocabulary).of(history, np.arange(len(days))), pa.string())
    worded = named.take(history.codes).set_column(1, "description", words)
    events = worded.add_column(0, "date", pa.array(days, mask=history.is_attribute.copy()))
    events = events.append_column("contribution", pa.array(result.events))
    events = events.sort_by([("date", "descending"), ("contribution", "descending")])
    codes = worded.take(patient_codes.latest(history))
    codes = codes.append_column("contribution", pa.array(patient_codes.totals(result.events)))
    codes = codes.append_column("times", pa.array(patient_codes.totals(np.ones(len(days)))))
    dated = ~history.is_attribute

    write_csv(out / "person.csv", events)
    write_page(
        out / "person.html",
        "person.html",
        **run.context(person),
        person=person.rows.to_pylist()[0],
        risk=run.risk(person)[0],
        threshold=run.screener.calibration.threshold,
        adjusted=bool(run.screener.calibration.age_and_sex),
        method=explainer.method,
        result=result,
        allowed=TOLERANCE,
        codes=codes.sort_by([("contribution", "descending")]).to_pylist(),
        visits=[(day or "Attributes", list(visit)) for day, visit in groupby(events.to_pylist(), itemgetter("date"))],
        visit_count=history.visits[0],
        timeline=timeline(days[dated], result.events[dated], named.take(history.codes[dated])) if dated.any() else None,
    )
    return float(result.error[0])


def _row_of(shown_id: str, source_ids: pa.ChunkedArray) -> int:
    """By the ID itself, or as the list's file or a spreadsheet shows it. -1 if nobody has it."""
    row = pc.index(source_ids, shown_id).as_py()
    unquoted = pa.array([shown_id.strip().strip('"')])
    return row if row >= 0 else pc.index(source_ids, listed_ids(unquoted, "--person")[0].as_py() or "").as_py()
