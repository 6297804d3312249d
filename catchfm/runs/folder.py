"""A run's folder: one run at a time, resumed only under the same settings and data, and never overwritten."""

import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from omegaconf import OmegaConf
from omegaconf.errors import GrammarParseError

from catchfm.base import entries, recipes, storage
from catchfm.base.progress import console
from catchfm.base.ranks import FIRST_RANK
from catchfm.base.schema import Role, flat, keys_with, within
from catchfm.cohort.cohort import Cohort
from catchfm.config import Config, portable
from catchfm.errors import UserError
from catchfm.runs.format1 import format_1_rules, is_format_1, with_recorded_defaults
from catchfm.sources.events import Events

_FREE_ON_RESUME = keys_with(Config, Role.HOW_ONLY | Role.BY_CONTENT)
_OUTPUTS = (
    "config.yaml",
    "cohort.parquet",
    "predictions.parquet",
    "scores.parquet",
    "fitted_on.parquet",
    "metrics.json",
    "report.html",
    "data.html",
    "model_card.md",
    "model",
    "pretrained",
    "checkpoints",
    "tasks",
    "subject_ids.parquet",
)
_RESTORE = "Copy the run's folder again, or run with a new out."


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def pretrained(self) -> Path:
        """The weights before fine-tuning. A run that only pretrains has them in `model`."""
        return self.path / "pretrained"

    @property
    def final_model(self) -> Path:
        """The run's model, or this folder itself where a model folder was given in place of its run."""
        if tasks := self.task_folders:
            raise UserError(
                f"{self.path} has several tasks: give the folder of one, such as {next(iter(tasks.values())).path}."
            )
        return self.model if self.model.is_dir() else self.path

    @property
    def earliest_model(self) -> Path:
        """The same, but the pretrained weights where the run has them."""
        return self.pretrained if self.pretrained.is_dir() else self.final_model

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def fitted_on(self) -> Path:
        return self.path / "fitted_on.parquet"

    @property
    def config_file(self) -> Path:
        return self.path / "config.yaml"

    def task(self, name: str) -> "RunFolder":
        """In a run of several tasks, each is a whole run of its own."""
        return RunFolder(self.path / "tasks" / name)

    @property
    def task_folders(self) -> dict[str, "RunFolder"]:
        """Those of a finished run of several tasks, and none for any other."""
        names = self.metrics().get("tasks", {}) if self.is_finished else {}
        return {name: self.task(Path(name).name) for name in names}

    @property
    def data_page(self) -> Path:
        return self.path / "data.html"

    @property
    def metrics_file(self) -> Path:
        return self.path / "metrics.json"

    def metrics(self) -> dict[str, Any]:
        return _read_json(self.metrics_file, "Delete it, and run the command again.")

    def finish(self, metrics: dict[str, Any]) -> dict[str, Any]:
        """For a run that has no report."""
        if FIRST_RANK:
            storage.write_json(self.metrics_file, metrics)
        return metrics

    @property
    def is_finished(self) -> bool:
        return self.metrics_file.exists()

    def settings(self) -> dict[str, Any]:
        """What config.yaml holds. YAML that is cut short may still parse, but then lacks its last key."""
        values = recipes.read("config", str(self.config_file))
        if "seed" not in values:
            raise UserError(f"{self.config_file} is damaged. {_RESTORE}")
        return values

    @property
    def has_results(self) -> bool:
        """Whether anything here would be lost by starting again."""
        saved = self.model, self.pretrained, self.metrics_file, *self.checkpoints.glob("*/step-*")
        tasks = map(RunFolder, self.path.glob("tasks/*"))
        return any(path.exists() for path in saved) or any(task.has_results for task in tasks)

    @property
    def _marker(self) -> Path:
        return self.path / storage.RUN_MARKER

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder against other runs. The first rank does so for the others."""
        if not FIRST_RANK:
            yield
            return
        if not self._marker.exists() and (taken := [name for name in _OUTPUTS if (self.path / name).exists()]):
            raise UserError(f"{self.path} already holds a {taken[0]} that no run here wrote. Choose another out.")
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ExitStack() as held:
            try:
                # The first knows at once of a run on this machine, and the second also of one on another node.
                held.enter_context(FileLock(self.path / ".lock", timeout=0, mode=0o600))
                held.enter_context(storage.taking_turns(self.path / "run", timeout=storage.LEASE_SECONDS + 5))
            except Timeout:
                raise UserError(f"Another run is using {self.path}. Wait for it, or choose another out.") from None
            held.enter_context(entries.used_by(self.path, afresh=not self.has_results))
            if not self._marker.exists():
                storage.write_json(self._marker, {})
            yield

    def under_its_rules(self, config: Config) -> Config:
        """The config by which this folder's own rows were chosen, where its release had other defaults."""
        if not self.has_results or not is_format_1(recorded := self.settings()):
            return config
        console.print(f"{self.path} keeps the cohort rules of catchfm 0.1.0. A new run would get today's.")
        return format_1_rules(config, recorded)

    def require_same_config(self, config: Config) -> None:
        if self.has_results:
            # A model's key that the run does not record was added since, and its default is what the run had.
            unrecorded = {f"model.{f.name}": f.default for f in fields(config.model_config) if f.default is not MISSING}
            recorded = self.settings()
            before = unrecorded | flat(recorded)
            if is_format_1(recorded):
                config = with_recorded_defaults(config, recorded)
            now = flat(portable(config))
            for key in sorted(before.keys() & now.keys(), key=lambda key: (key in unrecorded, key)):
                if before[key] != now[key] and not within(key, _FREE_ON_RESUME):
                    raise self._refusal(f"{key}={before[key]}, not {now[key]}")

    def begin(self, config: Config, data: str, cohort: Cohort | None, comparators: str | None = None) -> None:
        """Record the settings, the cohort and digests of the data and comparators, or check those digests."""
        if self.has_results:
            recorded = _read_json(self._marker, _RESTORE)
            if recorded.get("data") != data:
                raise self._refusal("other records or another cohort")
            if recorded.get("comparators") != comparators:
                raise UserError(
                    f"{self.path} holds a run with other evaluation.comparators, or other scores from them. To test "
                    "its finished model against these, use `catchfm evaluate` with a new --out."
                )
        elif FIRST_RANK:
            try:
                settings = OmegaConf.to_yaml(portable(config))
            except GrammarParseError as error:
                raise UserError(f"config.yaml cannot hold the '${{' in {error.full_key}: use another name.") from None
            storage.write_json(self._marker, {"data": data, "comparators": comparators})
            with storage.atomic(self.config_file) as partial:
                partial.write_text(settings, "utf-8")
            self.write_cohort(cohort)

    def write_cohort(self, cohort: Cohort | None) -> None:
        storage.remove(self.path / "cohort.parquet")
        if cohort:
            with storage.atomic(self.path / "cohort.parquet") as partial:
                shutil.copyfile(cohort.rows_file, partial)

    def write_id_map(self, events: Events) -> None:
        """The folder's other files name people by a MEDS subject_id, which need not be the source's own ID."""
        if FIRST_RANK and not self.has_results:
            with storage.atomic(self.path / "subject_ids.parquet") as partial:
                shutil.copyfile(events.subject_ids_file, partial)

    def _refusal(self, difference: str) -> UserError:
        state = "a finished" if self.is_finished else "an unfinished"
        return UserError(f"{self.path} holds {state} run with {difference}. Choose another out, or delete that folder.")


def _read_json(file: Path, advice: str) -> dict[str, Any]:
    try:
        return json.loads(file.read_bytes())
    except ValueError:
        raise UserError(f"{file} is damaged. {advice}") from None
