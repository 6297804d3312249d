"""Whom to explain: a run's own patients, or everyone who can be scored on a day."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from catchfm.cohort.config import SPLITS
from catchfm.config import Overrides, parse_overrides
from catchfm.data.samples import Samples
from catchfm.errors import UserError, unknown
from catchfm.evaluation.config import EvaluationConfig
from catchfm.runs.config import config_of_run, parse_as_of, scoring_config
from catchfm.runs.folder import RunFolder
from catchfm.runs.prepare import Prepared, prepare
from catchfm.runs.screener import Screener, with_log_odds
from catchfm.sources.convert import load_events
from catchfm.sources.events import Events
from catchfm.training.plugin import Plugin
from catchfm.training.prediction import predict
from catchfm.training.saved import SavedModel
from catchfm.training.trainer import on_best_device

_KEYS = ["subject_id", "prediction_time", "boolean_value"]


@dataclass(frozen=True)
class People:
    rows: pa.Table  # a cohort's columns, and source_id
    samples: Samples
    events: Events

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(self, rows=self.rows.take(rows), samples=self.samples[rows])

    def once_each(self, order: np.ndarray) -> np.ndarray:
        """That order of rows, with only the first of each patient."""
        _, first = np.unique(self.samples.patients[order], return_index=True)
        return order[np.sort(first)]


@dataclass(frozen=True)
class ExplainedRun:
    """A finished run. `overrides` are as for `score`."""

    path: Path
    overrides: Overrides = ()

    @cached_property
    def screener(self) -> Screener:
        return Screener.load(self.path)

    @cached_property
    def saved(self) -> SavedModel:
        return SavedModel(RunFolder(self.path).final_model)

    @cached_property
    def model(self) -> Plugin:
        return on_best_device(self.screener.model.load(), self.trainer)

    @cached_property
    def trainer(self) -> dict[str, Any]:
        """The `trainer` keys that were given, for one device."""
        return {"devices": 1} | parse_overrides(self.overrides).get("trainer", {})

    @cached_property
    def min_count(self) -> int:
        """A page for a population names no code that fewer people have."""
        return self._settings.get("evaluation", {}).get("min_count", EvaluationConfig.min_count)

    def results_folder(self, out: Path | None) -> Path:
        """By default the run's own. A model folder is made to be shared, so nothing about patients goes there."""
        folder = out.expanduser() if out else self.path
        if folder.resolve().is_relative_to(self.saved.path.resolve()):
            self.saved.verify()  # a folder that is no model has an error of its own
            raise UserError("A model folder must hold nothing about patients. Write to another folder.")
        return folder

    def context(self, people: People) -> dict[str, Any]:
        """What every page says of its model and data."""
        return {"model": self.saved.card["plugin"], "task": self.screener.cohort.name, "source": people.events.info}

    def of_split(self, split: str) -> People:
        """The run's own rows. Those of `held_out` are the ones that it was measured on, with their `risk`."""
        if split not in SPLITS:
            raise unknown("split", split, SPLITS)
        data = self._data
        if not data.cohort:
            samples = data.records(split, self.saved.vocabulary)
            ids = data.shards.index["subject_id"][samples.patients]
            days = samples.last_days.astype("datetime64[D]")
            rows = pa.table({"subject_id": ids, "last_day": days})
            return People(data.events.with_source_ids(rows), samples, data.events)
        rows = self._measured(data.cohort.population(split)) if split == "held_out" else data.rows(split)
        return People(data.events.with_source_ids(rows), data.samples(rows, self.saved.vocabulary), data.events)

    def eligible(self, as_of: str) -> People:
        config = scoring_config(self.path, self.overrides, parse_as_of(as_of))
        rows, samples, _ = self.screener.eligible(config, parse_as_of(as_of))
        samples.require_known_codes()
        return People(rows, samples, load_events(config.data))

    def risk(self, people: People) -> np.ndarray:
        if "risk" in people.rows.column_names:
            return people.rows["risk"].to_numpy()
        log_odds = predict(self.model, people.samples, self.trainer)
        return self.screener.calibration.risk(with_log_odds(people.rows, log_odds))

    @cached_property
    def _settings(self) -> dict[str, Any]:
        folder = RunFolder(self.path)
        return folder.settings() if folder.config_file.exists() else {}

    @cached_property
    def _data(self) -> Prepared:
        self.saved.verify()
        if not self._settings:
            raise UserError(f"{self.path} is a model alone, with no patients of its own. Give its whole run folder.")
        allowed = "data.path", "data.cache", "data.memory_gb", "trainer"
        config = config_of_run(self.path, self.overrides, "Without --as-of, this", allowed, same_records=True)
        return prepare(config, self.saved.vocabulary)

    def _measured(self, rows: pa.Table) -> pa.Table:
        predictions = pq.ParquetFile(self.path / "predictions.parquet").read([*_KEYS, "predicted_boolean_probability"])
        found = rows.join(predictions.rename_columns([*_KEYS, "risk"]), _KEYS, join_type="inner")
        if len(found) != len(predictions):
            raise UserError(f"The records are not those that {self.path} was tested on. Give --as-of to use them.")
        return found.sort_by([(key, "ascending") for key in _KEYS])
