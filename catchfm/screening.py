"""A finished model at work: who is eligible, each one's risk, and who is flagged."""

import json
from dataclasses import asdict, dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catchfm import storage
from catchfm.cohort.build import eligible
from catchfm.cohort.config import CohortConfig
from catchfm.config import Config, Overrides, parse_overrides
from catchfm.data.samples import Samples
from catchfm.data.vocabulary import LEFT_OUT, UNKNOWN
from catchfm.drift import Profile
from catchfm.errors import UserError
from catchfm.evaluation.calibration import Calibration
from catchfm.evaluation.wording import percent, tie_sentence
from catchfm.preparation import mapped_shards
from catchfm.ranking import COLUMNS, Ranking
from catchfm.reliance import ExtractRecord, history_start, lacks_of_people, require_none
from catchfm.run_folder import RunFolder
from catchfm.settings import flat, merge, typed, typed_date, within
from catchfm.sources.convert import load_events
from catchfm.sources.events import Events
from catchfm.sources.span import Span
from catchfm.training.plugin import Plugin
from catchfm.training.prediction import predict
from catchfm.training.saved import SavedModel
from catchfm.training.trainer import on_best_device

_RULES = "screening.json"
AsOf = date | Literal["last"]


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
class Screener:
    model: SavedModel
    cohort: CohortConfig
    calibration: Calibration
    specificity: float  # that the threshold was fixed for
    profile: Profile  # of the people on whom it was calibrated
    extract: ExtractRecord | None = None  # format 1 has none

    @classmethod
    def load(cls, path: Path) -> Self:
        """From a run folder, or from its `model` folder alone."""
        model = SavedModel(RunFolder(path).final_model)
        model.verify()
        try:
            rules = json.loads((model.path / _RULES).read_bytes())
            cohort = typed(CohortConfig, rules["cohort"], "cohort")
            calibration, profile = Calibration(**rules["calibration"]), Profile(**rules["profile"])
            extract = ExtractRecord(**rules["extract"]) if "extract" in rules else None
            return cls(model, cohort, calibration, rules["specificity"], profile, extract)
        except FileNotFoundError:
            raise UserError(f"The run in {path} only pretrained or has not finished, so it cannot score.") from None
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{model.path / _RULES} is damaged. Copy the model again, or train it again.") from None

    def save(self) -> None:
        parts = {name: asdict(getattr(self, name)) for name in ("cohort", "calibration", "profile", "extract")}
        storage.write_json(self.model.path / _RULES, parts | {"specificity": self.specificity})

    def eligible(
        self, config: Config, as_of: AsOf, events: Events | None = None
    ) -> tuple[pa.Table, Samples, dict[str, int]]:
        """The rows and samples of everyone who can be scored on that day, and how many others fail each rule."""
        events = events or load_events(config.data)
        rows, ineligible = eligible(events, config.data, self.cohort, as_of)
        if not len(rows):
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in ineligible.items() if count)
            raise UserError(f"Nobody is eligible as of {as_of}: {reasons}.")
        vocabulary = self.model.vocabulary
        shards = mapped_shards(events, config, vocabulary)
        return rows, Samples.of_rows(rows, shards, vocabulary, self.cohort.history_months), ineligible

    def rank(self, config: Config, as_of: AsOf | None = None, flagging: Flagging | None = None) -> Ranking:
        """Everyone who is eligible on that day, by default the data's last, highest risk first."""
        flagging = flagging or Flagging()
        span = Span(load_events(config.data), config.data)
        as_of = as_of or ("last" if span.events.info["shifted_dates"] else span.end) or "last"
        day = as_of if isinstance(as_of, date) else span.end
        history_months = self.cohort.history_months
        span.require_unbroken(history_start(day, history_months), day, self.extract.breaks if self.extract else [])
        rows, samples, ineligible = self.eligible(config, as_of, span.events)
        codes = samples.require_known_codes()
        profile = Profile.of(samples, self.model.vocabulary.codes)
        lacks = list(lacks_of_people(self.profile, profile))
        if self.extract:
            lacks += self.extract.lacks(span, day, history_months)
        require_none(lacks, span)

        model = self.model.load()
        risk = self.calibration.risk(with_log_odds(rows, predict(model, samples, config.trainer)))
        keys = pa.table({"risk": risk, "id": rows["source_id"]})
        order = pc.sort_indices(keys, [("risk", "descending"), ("id", "ascending")]).to_numpy()
        rows, risk, rank = rows.take(order), risk[order], np.arange(1, len(order) + 1)
        flagged, rule = flagging.cut(risk, self.calibration.threshold)
        if self.calibration.tie_share and flagging.top is None and flagging.threshold is None:
            rule += f". {tie_sentence(self.calibration.tie_share)}"
        person = rows["last_day"], pc.floor(rows["age"]).cast(pa.int64()), rows["sex"], rows["visits"]
        table = pa.table([rank, rows["source_id"], pa.array(risk, pa.float32()), rank <= flagged, *person], COLUMNS)
        if flagging.reasons:
            table = _with_reasons(
                table, on_best_device(model, config.trainer), samples[order[:flagged]], flagging.reasons
            )
        warnings = profile.differences(self.profile, self.model.vocabulary.codes)
        if self.calibration.weak:
            warnings.append("The model's output did not rise with risk on its tuning patients.")
        return Ranking(table, rule, ineligible, codes, warnings, as_of, _count_ignored(samples, codes["events"]))


def with_log_odds(rows: pa.Table, log_odds: np.ndarray) -> pa.Table:
    return rows.append_column("log_odds", pa.array(log_odds))


def parse_as_of(text: str) -> AsOf:
    return "last" if text.lower() == "last" else typed_date(text, "--as-of")


def scoring_config(run: Path, overrides: Overrides, as_of: AsOf | None = None) -> Config:
    """The keys given, over the run's cache and, unless another is named, its source.

    The run's data.end vouches for its records up to that day, and does not stop them being scored later.
    """
    given = parse_overrides(overrides)
    require_only(given, "score", "data", "trainer", "vocabulary.code_map")
    own = inherited_data(run, given)
    if not (isinstance(as_of, date) and as_of.isoformat() <= (own.get("end") or "")):
        own["end"] = None
    return typed(Config, merge({"data": own, "out": str(run)}, given))


def require_only(given: dict[str, Any], command: str, *allowed: str) -> None:
    for key in flat(given):
        if not within(key, allowed):
            names = ", ".join(name if "." in name else f"{name}.*" for name in allowed)
            raise UserError(f"{command} uses the model as it was trained, so it takes only {names}, and not {key}.")


def inherited_data(run: Path, given: dict[str, Any]) -> dict[str, Any]:
    """The run's `data` keys that still hold: all for its own files, the format for another path, else the cache."""
    folder, named = RunFolder(run), flat(given)
    own = folder.settings()["data"] if folder.config_file.exists() else {}
    if "data.source" in named:
        return {key: own[key] for key in own.keys() & {"cache"}}
    if not own:
        raise UserError("Name the records, with data.source and data.path.")
    return own | {"end": None, "accept": []} if "data.path" in named else own


def _with_reasons(table: pa.Table, model: Plugin, flagged: Samples, count: int) -> pa.Table:
    """The flagged people are the table's first rows, and the others' reasons stay empty."""
    from catchfm.explain.reasons import reasons

    found = reasons(model, flagged, count)
    rows = np.arange(len(table))
    found = found.take(pa.array(rows, mask=rows >= len(found)))
    return pa.table(table.columns + found.columns, table.column_names + found.column_names)


def _count_ignored(samples: Samples, read: int) -> int:
    """The events in these histories that the model is not given, since it has no code of their modality."""
    if not (left_out := samples.lookup == LEFT_OUT).any():
        return 0
    return replace(samples, lookup=np.where(left_out, UNKNOWN, samples.lookup)).count_codes()["events"] - read
