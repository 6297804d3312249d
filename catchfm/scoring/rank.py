"""Everyone who is eligible on a day, by risk, and who of them is flagged."""

from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catchfm.config import Config
from catchfm.data.samples import Samples
from catchfm.data.vocabulary import LEFT_OUT, UNKNOWN
from catchfm.errors import UserError
from catchfm.evaluation.drift import Profile
from catchfm.evaluation.reliance import history_start, lacks_of_people, require_none
from catchfm.report.wording import percent, tie_sentence
from catchfm.runs.config import AsOf
from catchfm.runs.screener import Screener, with_log_odds
from catchfm.scoring.ranking import COLUMNS, Ranking
from catchfm.sources.checks.span import Span
from catchfm.sources.convert import load_events
from catchfm.training.plugin import Plugin
from catchfm.training.prediction import predict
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


def rank(screener: Screener, config: Config, as_of: AsOf | None, flagging: Flagging) -> Ranking:
    """With no day, it is the data's last complete one. Histories are read a batch at a time."""
    span = Span(load_events(config.data), config.data)
    if as_of is None:
        as_of = span.end if span.end and not span.events.info["shifted_dates"] else "last"
    day = as_of if isinstance(as_of, date) else span.end
    history_months = screener.cohort.history_months
    trained_on = screener.extract
    span.require_unbroken(history_start(day, history_months), day, trained_on.breaks if trained_on else [])
    rows, samples, ineligible = screener.eligible(config, as_of, span.events)
    codes = samples.require_known_codes()
    vocabulary = screener.model.vocabulary.codes
    profile = Profile.of(samples, vocabulary)
    lacks = list(lacks_of_people(screener.profile, profile))
    if trained_on:
        lacks += trained_on.lacks(span, day, history_months)
    require_none(lacks, span)

    model = screener.model.load()
    calibration = screener.calibration
    risk = calibration.risk(with_log_odds(rows, predict(model, samples, config.trainer)))
    keys = pa.table({"risk": risk, "id": rows["source_id"]})
    order = pc.sort_indices(keys, [("risk", "descending"), ("id", "ascending")]).to_numpy()
    flagged, rule = flagging.cut(risk[order], calibration.threshold)
    if calibration.tie_share and flagging.top is None and flagging.threshold is None:
        rule += f". {tie_sentence(calibration.tie_share)}"
    table = _listed(rows.take(order), risk[order], flagged)
    if flagging.reasons:
        table = _with_reasons(table, on_best_device(model, config.trainer), samples[order[:flagged]], flagging.reasons)

    warnings = profile.differences(screener.profile, vocabulary)
    if calibration.weak:
        warnings.append("The model's output did not rise with risk on its tuning patients.")
    return Ranking(table, rule, ineligible, codes, warnings, as_of, _count_ignored(samples, codes["events"]))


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


def _count_ignored(samples: Samples, read: int) -> int:
    """The events in these histories that the model is not given, since it has no code of their modality."""
    if not (left_out := samples.lookup == LEFT_OUT).any():
        return 0
    return replace(samples, lookup=np.where(left_out, UNKNOWN, samples.lookup)).count_codes()["events"] - read
