"""A run's two phases on prepared data, from fresh weights or an earlier run's."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from catchfm.config import Config
from catchfm.data.fitted_on import FittedOn
from catchfm.data.vocabulary import Vocabulary
from catchfm.errors import UserError
from catchfm.evaluation.floor import require_both_classes
from catchfm.preparation import Prepared
from catchfm.run_folder import RunFolder
from catchfm.training import phases
from catchfm.training.gradient import Decoder
from catchfm.training.plugin import Plugin
from catchfm.training.registry import plugin_class
from catchfm.training.saved import SavedModel
from catchfm.training.trainer import make_trainer


def new_model(config: Config, vocabulary: Vocabulary) -> Plugin:
    return plugin_class(config.model["name"])(config.model_config, vocabulary)


def pretrains(config: Config) -> bool:
    return issubclass(plugin_class(config.model["name"]), Decoder) and not config.pretrain.skipped


def check_model(config: Config) -> None:
    """Refuse what can be refused before any data is read."""
    if config.train.skipped and not pretrains(config):
        raise UserError("There is nothing to do: training has no steps, and nothing is pretrained.")
    model = new_model(config, Vocabulary.empty())
    make_trainer(model, config.trainer)
    if start := _start(config):
        if not isinstance(model, Decoder) or start.card["plugin"] != config.model["name"]:
            raise UserError(
                f"{config.model['name']} cannot start from the {start.card['plugin']} in pretrain.start_from."
            )
        for key in model.architecture:
            if (needed := getattr(start.config, key)) != config.model[key]:
                raise UserError(f"The weights of pretrain.start_from need model.{key}={needed}.")


@dataclass(frozen=True)
class Fitting:
    config: Config
    data: Prepared
    folder: RunFolder

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """An earlier run's vocabulary grows only if pretraining goes on."""
        start = _start(self.config)
        if start and not pretrains(self.config):
            return start.vocabulary
        known = start.vocabulary if start else Vocabulary.empty()
        return known.grown(self.data.shards, self.data.index_rows("pretrain", "train"), self.config.vocabulary)

    def unseen(self, rows: pa.Table) -> pa.Table:
        """These rows, without the patients on whom the weights of pretrain.start_from were fitted."""
        return rows.filter(~pc.field("subject_id").isin(self._seen)) if len(self._seen) else rows

    def run(self) -> dict[str, Any]:
        """Fit what is not yet fitted, and return what metrics.json says of it."""
        config, data, folder, start = self.config, self.data, self.folder, _start(self.config)
        summary: dict[str, Any] = {"resumed_from_step": 0, "left_out_as_fitted_on": len(self._seen)}
        if data.cohort:
            samples, tuning = (
                data.samples(rows, self.vocabulary) for rows in (data.rows("train"), self.unseen(data.rows("tuning")))
            )
            if start:
                samples.require_known_codes()
                for split in ("tuning", "held_out"):
                    require_both_classes(
                        self.unseen(data.rows(split))["boolean_value"].to_numpy(), f"unseen part of the {split}"
                    )
        if pretrains(config):
            job = self._job("pretrain", start, folder.pretrained if data.cohort else folder.model)
            summary["resumed_from_step"] += job.steps_done
            records = (data.records(split, self.vocabulary) for split in (config.cohort.pretrain_split, "tuning"))
            start = phases.pretrain(self._new_model(), *records, config=config.pretrain, job=job)
            summary["pretrain"] = _pretraining_summary(start)
        if data.cohort:
            job = self._job("train", start, folder.model)
            summary["resumed_from_step"] += job.steps_done
            record = phases.train(self._new_model(), samples, tuning, config.train, job).card["training"]
            summary["train"] = {"steps": record["step"], "best_step": record["best_step"], "seconds": record["seconds"]}
        return summary

    def fitted_on(self) -> FittedOn:
        shards = self.data.shards
        record = FittedOn.of(self.data.patients("pretrain", "train"), shards, pretraining=True)
        if self.data.cohort:
            record += FittedOn.of(self.data.patients("tuning"), shards, pretraining=False)
        return record + self._inherited if self._inherited else record

    def _new_model(self) -> Any:
        return new_model(self.config, self.vocabulary)

    @cached_property
    def _inherited(self) -> FittedOn | None:
        if not (start := _start(self.config)):
            return None
        run = RunFolder(start.path.parent)
        everyone = FittedOn.load(run.fitted_on)
        return (everyone.in_pretraining() if start.path == run.pretrained else everyone).inherited()

    @cached_property
    def _seen(self) -> pa.Array:
        tested = self.data.patients("tuning", "held_out")
        return self._inherited.among(tested, self.data.shards) if self._inherited else pa.array([], pa.int64())

    def _job(self, phase: str, start: SavedModel | None, result: Path) -> phases.Job:
        config, folder = self.config, self.folder
        return phases.Job(
            config.model["name"],
            config.seed,
            config.trainer,
            start,
            folder.checkpoints / phase,
            folder.path / "logs" / phase,
            result,
        )


def _start(config: Config) -> SavedModel | None:
    """The pretrained weights of the run that pretrain.start_from names, or the model folder that it names."""
    if not config.pretrain.start_from:
        return None
    run = RunFolder(Path(config.pretrain.start_from).expanduser())
    return SavedModel(next((path for path in (run.pretrained, run.model) if path.is_dir()), run.path))


def _pretraining_summary(model: SavedModel) -> dict[str, Any]:
    record = model.card["training"]
    return {
        "loss": record["curves"]["tuning_loss"][-1][1],
        "tokens_per_second": record["timed_targets"] / record["timed_seconds"] if record["timed_seconds"] else None,
        "vocabulary_size": len(model.vocabulary),
        "steps": record["step"],
        "seconds": record["seconds"],
    }
