"""The codes that drive a model's scores across many people, and a check of that ranking by deletion."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catchfm.base.progress import progress
from catchfm.data.patient_codes import PatientCodes
from catchfm.data.samples import Histories, Samples
from catchfm.data.views.descriptions import described
from catchfm.data.views.grid import GridView
from catchfm.errors import UserError, unknown
from catchfm.explain.attribution import Explainer
from catchfm.explain.charts import heat_maps
from catchfm.explain.integration import TOLERANCE
from catchfm.explain.people import ExplainedRun, People
from catchfm.report.pages import write_page
from catchfm.report.tables import write_csv

DELETED_CODES = 3
GROUPS = {"highest": "at highest risk", "cases": "who were later diagnosed", "random": "drawn at random"}


@dataclass(frozen=True)
class PopulationAttribution:
    codes: pa.Table  # by falling contribution
    errors: np.ndarray  # each person's completeness error
    falls: dict[str, float]  # in mean log-odds, when each person's top codes or random ones are deleted
    grid: np.ndarray | None  # the mean contribution of each cell, if the model reads a grid

    def summary(self) -> str:
        return (
            f"Completeness error over {len(self.errors):,} people: median {np.median(self.errors):.2%}, "
            f"worst {self.errors.max():.2%}, {(self.errors > TOLERANCE).sum():,} above {TOLERANCE:.0%}.\n"
            f"Deleting each one's top {DELETED_CODES} codes changes the log-odds by {-self.falls['top']:+z.2f}, "
            f"and deleting random ones by {-self.falls['random']:+z.2f}."
        )


def explain_population(explainer: Explainer, samples: Samples, min_count: int) -> PopulationAttribution:
    """Codes that fewer than `min_count` of the samples have are left out, so give one sample for each person."""
    vocabulary = explainer.model.vocabulary
    view = explainer.model.view()
    rng = np.random.default_rng(0)
    people, signed, absolute = np.zeros((3, len(vocabulary)))
    grid = np.zeros(view.shape) if isinstance(view, GridView) else None
    errors = []
    falls = {"top": 0.0, "random": 0.0}
    with progress("Attributing", len(samples)) as advance:
        for rows, histories in explainer.batches(samples):
            result = explainer(histories)
            patient_codes = PatientCodes.of(histories)
            values = patient_codes.totals(result.events)
            # A test or an attribute is listed by its latest result, as a high and a low one would cancel out.
            ids = patient_codes.code if grid is not None else histories.tokens[patient_codes.latest(histories)]
            people += np.bincount(ids, minlength=len(vocabulary))
            signed += np.bincount(ids, values, len(vocabulary))
            absolute += np.bincount(ids, np.abs(values), len(vocabulary))
            # The random codes are among those that the model reads, since deleting others proves nothing.
            is_read = values != 0
            priorities = {"top": values, "random": rng.random(len(values)) + is_read}
            for name, order in priorities.items():
                kept = histories.keep((patient_codes.ranks(order) >= DELETED_CODES)[patient_codes.of_event])
                falls[name] += float((result.log_odds - explainer.score(kept)).sum()) / len(samples)
            if grid is not None:
                grid += _by_cell(view, histories, result.events) / len(samples)
            errors.append(result.error)
            advance(len(rows))

    columns = {
        "people": people.astype(np.int64),
        "contribution": signed / len(samples),
        "contribution_when_present": signed / np.maximum(people, 1),
        "absolute_contribution": absolute / len(samples),
    }
    named = described(vocabulary).to_pydict() | {"modality": vocabulary.table["modality"].take(vocabulary.plain_codes)}
    table = pa.table(named | columns).filter(
        (pc.field("people") >= min_count) & (pc.field("absolute_contribution") > 0)
    )
    if grid is not None:
        grid[people[view.channels] < min_count] = np.nan
    table = table.sort_by([("contribution", "descending"), ("code", "ascending")])
    return PopulationAttribution(table, np.concatenate(errors), falls, grid)


def write_population(
    run: ExplainedRun, out: Path, *, as_of: str | None, who: str, count: int, method: str | None
) -> PopulationAttribution:
    """Write attribution.csv and attribution.html."""
    if who not in GROUPS:
        raise unknown("group", who, GROUPS)
    if who == "cases" and as_of:
        raise UserError("People scored --as-of a day have no outcome yet. Choose --who highest or random.")
    explainer = Explainer(run.model, method)
    everyone = run.eligible(as_of) if as_of else run.of_split("held_out")
    people = everyone[everyone.once_each(_order(run, everyone, who))[:count]]
    result = explain_population(explainer, people.samples, run.min_count)
    view: Any = run.model.view()
    group = f"people {GROUPS[who]}, as of {as_of}" if as_of else f"held-out patients {GROUPS[who]}"
    write_csv(out / "attribution.csv", result.codes)
    write_page(
        out / "attribution.html",
        "attribution.html",
        **run.context(people),
        group=group,
        method=explainer.method,
        result=result,
        codes=result.codes.to_pylist(),
        errors={"median": np.median(result.errors), "worst": result.errors.max(), "allowed": TOLERANCE},
        deleted=DELETED_CODES,
        min_count=run.min_count,
        heat_maps=None if result.grid is None else heat_maps(result.grid, view, run.model.vocabulary),
    )
    return result


def _order(run: ExplainedRun, people: People, who: str) -> np.ndarray:
    if who == "highest":
        return np.argsort(-run.risk(people), kind="stable")
    rows = np.flatnonzero(people.samples.labels) if who == "cases" else np.arange(len(people))
    return np.random.default_rng(0).permutation(rows)


def _by_cell(view: GridView, histories: Histories, values: np.ndarray) -> np.ndarray:
    """The sum of the events' values in each cell of the grid."""
    sums = np.zeros(view.shape)
    events = np.flatnonzero(values)
    for part in np.split(events, range(4096, len(events), 4096)):
        event, *cell = np.nonzero(view(histories.isolate(part)))
        np.add.at(sums, tuple(cell), values[part][event])
    return sums
