"""A finished model at work: who is eligible, each one's risk, and the ranked list."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import date
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catchfm import recipes, storage
from catchfm.cohort.build import eligible
from catchfm.cohort.config import CohortConfig
from catchfm.config import Config, merge, parse_overrides
from catchfm.data.samples import Samples
from catchfm.data.shards import load_shards
from catchfm.errors import UserError
from catchfm.evaluation.calibration import Calibration
from catchfm.run_folder import RunFolder
from catchfm.settings import typed
from catchfm.sources.config import DataConfig
from catchfm.sources.convert import load_events
from catchfm.training.saved import SavedModel
from catchfm.training.trainer import predict

_RULES = "screening.json"


@dataclass(frozen=True)
class Ranking:
    table: pa.Table  # rank, subject_id, risk, flagged, as_of, age, sex, visits
    ineligible: dict[str, int]  # by reason
    codes: dict[str, int]  # the events read, and how many of them the model does not know

    def summary(self) -> str:
        flagged, left_out = pc.sum(self.table["flagged"]).as_py(), sum(self.ineligible.values())
        return "\n".join(
            [
                f"Ranked {len(self.table):,} people and flagged {flagged:,}. {left_out:,} were ineligible.",
                *(f"  {count:>9,}  {reason}" for reason, count in self.ineligible.items() if count),
                f"{self.codes['unknown']:,} of their {self.codes['events']:,} events have codes unknown to the model.",
            ]
        )


@dataclass(frozen=True)
class Screener:
    model: SavedModel
    cohort: CohortConfig
    calibration: Calibration

    @classmethod
    def load(cls, path: Path) -> Self:
        """From a run folder, or from its `model` folder alone."""
        model = SavedModel(folder if (folder := RunFolder(path).model).is_dir() else path)
        assert model.card
        try:
            rules = json.loads((model.path / _RULES).read_bytes())
            return cls(model, typed(CohortConfig, rules["cohort"], "cohort"), Calibration(**rules["calibration"]))
        except FileNotFoundError:
            raise UserError(f"The run in {path} only pretrained or has not finished, so it cannot score.") from None
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{model.path / _RULES} is damaged. Copy the model again, or train it again.") from None

    def save(self) -> None:
        storage.write_json(
            self.model.path / _RULES, {"cohort": asdict(self.cohort), "calibration": asdict(self.calibration)}
        )

    def rank(self, data: DataConfig, as_of: date | Literal["last"], trainer: dict[str, Any]) -> Ranking:
        """Everyone who is eligible on that day, highest risk first."""
        events = load_events(data)
        rows, ineligible = eligible(events, data, self.cohort, as_of)
        if not len(rows):
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in ineligible.items() if count)
            raise UserError(f"Nobody is eligible as of {as_of}: {reasons}.")
        shards = load_shards(events, Path(data.cache).expanduser())
        samples = Samples.of_rows(rows, shards, self.model.vocabulary, self.cohort.history_months)
        codes = samples.require_known_codes()
        risk = self.calibration.risk(with_log_odds(rows, predict(self.model.load(), samples, trainer)))
        table = pa.table(
            {
                "subject_id": rows["source_id"],
                "risk": pa.array(risk, pa.float32()),
                "flagged": risk >= self.calibration.threshold,
                "as_of": rows["last_day"],
                "age": pc.floor(rows["age"]).cast(pa.int64()),
                "sex": rows["sex"],
                "visits": rows["visits"],
            }
        ).sort_by([("risk", "descending"), ("subject_id", "ascending")])
        return Ranking(table.add_column(0, "rank", pa.array(np.arange(1, len(table) + 1))), ineligible, codes)


def with_log_odds(rows: pa.Table, log_odds: np.ndarray) -> pa.Table:
    return rows.append_column("log_odds", pa.array(log_odds))


def parse_as_of(text: str) -> date | Literal["last"]:
    try:
        return "last" if text.lower() == "last" else date.fromisoformat(text)
    except ValueError:
        raise UserError(f"--as-of must be a date such as 2013-12-31, or last, not '{text}'.") from None


def scoring_config(run: Path, overrides: Sequence[str]) -> Config:
    """The `data` and `trainer` keys given. The run supplies its cache and, unless one is named, its source."""
    given, file = parse_overrides(overrides), RunFolder(run).config_file
    if fixed := given.keys() - {"data", "trainer"}:
        raise UserError(
            f"score takes data.* and trainer.* keys only; {min(fixed)} was fixed when the model was trained."
        )
    own = recipes.read("config", str(file))["data"] | {"end": None} if file.exists() else {}
    if "source" in given.get("data", {}):
        own = {key: own[key] for key in own.keys() & {"cache"}}
    elif not own:
        raise UserError("Name the records to score, with data.source and data.path.")
    return typed(Config, merge({"data": own, "out": str(run)}, given))
