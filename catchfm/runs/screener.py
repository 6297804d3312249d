"""A finished model, with all that turns its output into a person's risk: its cohort's rules and its calibration."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from catchfm.base import storage
from catchfm.base.schema import typed
from catchfm.cohort.build import count_reasons, eligible
from catchfm.cohort.config import CohortConfig
from catchfm.config import Config
from catchfm.data.samples import Samples
from catchfm.errors import UserError
from catchfm.evaluation.calibration import Calibration
from catchfm.evaluation.drift import Profile
from catchfm.evaluation.reliance import ExtractRecord
from catchfm.runs.config import AsOf
from catchfm.runs.folder import RunFolder
from catchfm.runs.prepare import mapped_shards
from catchfm.sources.convert import load_events
from catchfm.sources.events import Events
from catchfm.training.saved import SavedModel

_RULES = "screening.json"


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
            calibration = Calibration.load(rules["calibration"])
            profile = Profile(**rules["profile"]).completed(model.vocabulary.codes, RunFolder(path).fitted_on)
            extract = ExtractRecord(**rules["extract"]) if "extract" in rules else None
            return cls(model, cohort, calibration, rules["specificity"], profile, extract)
        except FileNotFoundError:
            raise UserError(f"The run in {path} only pretrained or has not finished, so it cannot score.") from None
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{model.path / _RULES} is damaged. Copy the model again, or train it again.") from None

    def save(self) -> None:
        parts = {name: asdict(getattr(self, name)) for name in ("cohort", "calibration", "profile", "extract")}
        storage.write_json(self.model.path / _RULES, parts | {"specificity": self.specificity})

    def eligible(self, config: Config, as_of: AsOf, events: Events | None = None) -> tuple[pa.Table, Samples, pa.Table]:
        """The rows and samples of everyone who can be scored on that day, and why each of the others cannot."""
        events = events or load_events(config.data)
        rows, ineligible = eligible(events, config.data, self.cohort, as_of)
        if not len(rows):
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in count_reasons(ineligible).items())
            raise UserError(f"Nobody is eligible as of {as_of}: {reasons}.")
        vocabulary = self.model.vocabulary
        shards = mapped_shards(events, config, vocabulary)
        return rows, Samples.of_rows(rows, shards, vocabulary, self.cohort.history_months), ineligible


def with_log_odds(rows: pa.Table, log_odds: np.ndarray) -> pa.Table:
    return rows.append_column("log_odds", pa.array(log_odds))
