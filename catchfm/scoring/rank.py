"""Everyone who is eligible on a day, by risk, and who of them is flagged."""

from dataclasses import asdict, dataclass
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catchfm.base import digests
from catchfm.cohort.build import count_reasons
from catchfm.config import Config, Overrides
from catchfm.data.input_counts import InputCounts
from catchfm.data.samples import Samples
from catchfm.errors import UserError
from catchfm.evaluation.reliance import history_start, lacks_of_people, require_none
from catchfm.report.wording import percent, tie_sentence
from catchfm.runs.config import AsOf, scoring_config
from catchfm.runs.folder import RunFolder
from catchfm.runs.screener import Screener, with_log_odds
from catchfm.scoring.jobs import log_odds, survey
from catchfm.scoring.monthly import EXCLUDED, NamedPeople, with_status
from catchfm.scoring.ranking import COLUMNS, Ranking, TaskRankings
from catchfm.sources.checks.span import Span
from catchfm.sources.convert import load_events
from catchfm.training.plugin import Plugin
from catchfm.training.trainer import on_best_device


@dataclass(frozen=True)
class Flagging:
    """Who is flagged, and how many reasons each is given. By default the model's own threshold decides."""

    threshold: float | None = None
    top: int | None = None
    reasons: int = 0

    def __post_init__(self) -> None:
        if self.threshold is not None and self.top is not None:
            raise UserError("Give a threshold or a top number of people, not both.")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise UserError(f"The threshold is a risk from 0 to 1 (2% is 0.02), not {self.threshold}.")
        if self.top is not None and self.top < 1:
            raise UserError(f"The top number of people must be 1 or more, not {self.top}.")
        if self.reasons < 0:
            raise UserError(f"The number of reasons must be 0 or more, not {self.reasons}.")

    def cut(self, risk: np.ndarray, own_threshold: float) -> tuple[int, str]:
        """How many of these falling risks are flagged, and the rule in words."""
        if self.top is None:
            threshold = own_threshold if self.threshold is None else self.threshold
            return int((risk >= threshold).sum()), f"those at a risk of {percent(threshold)} or more"
        count = min(self.top, len(risk))
        rule = f"the top of the list, down to a risk of {percent(risk[count - 1])}"
        tied = int((risk[count:] == risk[count - 1]).sum())
        return count, f"{rule}, which {tied:,} more people share" if tied else rule


@dataclass(frozen=True)
class Request:
    """What the user asks of a list. With no day, it is the data's last complete one."""

    as_of: AsOf | None
    flagging: Flagging
    previous: NamedPeople | None = None
    exclude: NamedPeople | None = None


def score(run: Path, overrides: Overrides, request: Request) -> Ranking | TaskRankings:
    """The list of a run or a model folder, for each of its tasks."""
    tasks = RunFolder(run).task_folders
    screeners = [Screener.load(folder.path) for folder in tasks.values() or [RunFolder(run)]]
    first = next(iter(tasks.values())).path if tasks else run
    config = scoring_config(first, overrides, request.as_of)
    span = Span(load_events(config.data), config.data)
    names = [*tasks] or [screeners[0].cohort.name]
    for people in filter(None, (request.previous, request.exclude)):
        people.require_known(span.events, names)
    rankings = {
        name: _rank(screener, name, config, span, request) for name, screener in zip(names, screeners, strict=True)
    }
    return TaskRankings(rankings) if tasks else rankings[names[0]]


def _rank(screener: Screener, task: str, config: Config, span: Span, request: Request) -> Ranking:
    """Histories are read a batch at a time."""
    as_of = request.as_of or span.scoring_day
    day = as_of if isinstance(as_of, date) else span.end
    history_months = screener.cohort.history_months
    trained_on = screener.extract
    span.require_unbroken(history_start(day, history_months), day, trained_on.breaks if trained_on else [])
    rows, samples, ineligible = screener.eligible(config, as_of, span.events)
    vocabulary = screener.model.vocabulary.codes
    given, ignored, profile = survey(samples, vocabulary, config)
    codes = given.require_known_codes()
    lacks = list(lacks_of_people(screener.profile, profile))
    if trained_on:
        lacks += trained_on.lacks(span, day, history_months)
    require_none(lacks, span)
    notes = _notes(given, ignored)

    if request.exclude:
        is_excluded = pc.is_in(rows["source_id"], request.exclude.of_task(task)).to_numpy()
        if is_excluded.all():
            raise UserError(f"Everyone who is eligible for {task} is in {request.exclude.path}.")
        excluded = rows.select(["source_id"]).filter(is_excluded)
        excluded = excluded.append_column("reason", pa.repeat(EXCLUDED, len(excluded)).dictionary_encode())
        ineligible = pa.concat_tables([ineligible.cast(excluded.schema), excluded])
        rows = rows.filter(~is_excluded)
        samples = samples[np.flatnonzero(~is_excluded)]

    table, rule = _ranked(screener, config, rows, samples, request.flagging)
    if request.previous:
        table = with_status(table, request.previous.of_task(task), ineligible)
    warnings = profile.differences(screener.profile, vocabulary)
    if screener.calibration.weak:
        warnings.append("The model's output did not rise with risk on its tuning patients.")
    return Ranking(table, rule, count_reasons(ineligible), codes, warnings, as_of, notes, _origin(screener, task, span))


def _ranked(
    screener: Screener, config: Config, rows: pa.Table, samples: Samples, flagging: Flagging
) -> tuple[pa.Table, str]:
    """The list, and in words who is flagged."""
    calibration = screener.calibration
    rows = with_log_odds(rows, log_odds(screener.model, samples, config))
    risk = calibration.risk(rows)
    keys = pa.table({"risk": risk, "id": rows["source_id"]})
    order = pc.sort_indices(keys, [("risk", "descending"), ("id", "ascending")]).to_numpy()
    flagged, rule = flagging.cut(risk[order], calibration.threshold)
    if calibration.tie_share and flagging.top is None and flagging.threshold is None:
        rule += f". {tie_sentence(calibration.tie_share)}"
    table = _listed(rows.take(order), risk[order], flagged)
    for months, risks in calibration.horizon_risks(rows).items():
        table = table.append_column(f"risk_{months}m", pa.array(risks[order], pa.float32()))
    if flagging.reasons:
        model = on_best_device(screener.model.load(), config.trainer)
        table = _with_reasons(table, model, samples[order[:flagged]], flagging.reasons)
    return table, rule


def _origin(screener: Screener, task: str, span: Span) -> dict[str, Any]:
    card = screener.model.card
    model = {
        "plugin": card["plugin"],
        "task": task,
        "digest": digests.digest(card["checksums"], asdict(screener.calibration)),
    }
    extract = {key: span.events.info[key] for key in ("name", "simulated", "patients", "events", "start", "end")}
    extract |= {"path": span.data.path, "digest": span.events.path.name.partition("-")[2], "accepted": span.data.accept}
    return {"model": model, "extract": extract}


def _listed(rows: pa.Table, risk: np.ndarray, flagged: int) -> pa.Table:
    place = np.arange(1, len(rows) + 1)
    person = rows["last_day"], pc.floor(rows["age"]).cast(pa.int64()), rows["sex"], rows["visits"]
    return pa.table([place, rows["source_id"], pa.array(risk, pa.float32()), place <= flagged, *person], COLUMNS)


def _with_reasons(table: pa.Table, model: Plugin, flagged: Samples, count: int) -> pa.Table:
    """The flagged people are the table's first rows, and the others' reasons stay empty."""
    from catchfm.explain.reasons import reasons  # captum is slow to import

    found = reasons(model, flagged, count)
    rows = np.arange(len(table))
    found = found.take(pa.array(rows, mask=rows >= len(found)))
    return pa.table(table.columns + found.columns, table.column_names + found.column_names)


def _notes(given: InputCounts, ignored: int) -> list[str]:
    """Counts of what is in these histories and does not reach the model."""
    notes = []
    if ignored:
        notes.append(f"{ignored:,} more are ignored: the model knows no code of their modality, or a map omits them.")
    if given.unread:
        notes.append(f"{given.unread:,} of {given.values:,} values have a unit or a result that the model never met.")
    return notes
