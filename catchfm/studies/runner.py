"""A cell's runs: one for each fold and seed, chosen from the grid on tuning, and started from shared pretraining.

A run's folder is named after its settings, so every cell and study that asks for the same run finds it there.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from catchfm import pipeline
from catchfm.base import digests
from catchfm.base.schema import flat, within
from catchfm.cohort.config import CohortConfig
from catchfm.config import HOW_ONLY, Config, recorded
from catchfm.errors import UserError
from catchfm.evaluation.config import EvaluationConfig
from catchfm.runs.evaluate import evaluate
from catchfm.runs.fit import learns_outcomes, pretrains
from catchfm.runs.members import member_configs
from catchfm.studies.definition import Cell, StudyDefinition
from catchfm.studies.measuring import FinishedRun, tuning_values
from catchfm.studies.wording import CHOOSABLE
from catchfm.training.config import PretrainConfig, TrainConfig
from catchfm.training.gradient import Decoder
from catchfm.training.registry import plugin_class


@dataclass(frozen=True)
class Plan:
    point: dict[str, Any]  # of the grid
    pretraining: Config | None
    training: Config


@dataclass
class Runner:
    study: StudyDefinition
    folder: Path
    _finished: dict[str, dict[str, Any]] = field(default_factory=dict)

    def plans(self, cell: Cell) -> Iterator[list[Plan]]:
        """The candidates of each fold and seed. Seeds leave the data, the cohort and the pretraining as they are."""
        folds = range(1, self.study.folds + 1) if self.study.folds else [None]
        for fold in folds:
            for repeat in range(self.study.seeds):
                yield [self._plan(point, config, fold, repeat) for point, config in cell.candidates]

    def runs(self, cell: Cell) -> list[FinishedRun]:
        return [self._finished_run(cell, self._best(cell, candidates)) for candidates in self.plans(cell)]

    def pretrain(self, plan: Plan) -> dict[str, Any]:
        return self._run(plan.pretraining)["pretrain"] if plan.pretraining else {}

    def _best(self, cell: Cell, candidates: list[Plan]) -> Plan:
        if len(candidates) == 1:
            return candidates[0]
        for plan in candidates:
            self.pretrain(plan)
            pipeline.run(_on_one_device(plan.training), held_out=False)
        metric = self.study.choose_by
        values = CHOOSABLE[metric] * tuning_values(cell, [plan.training for plan in candidates], metric)
        if np.isnan(values).all():
            raise UserError(
                f"No candidate's {metric} can be computed on the tuning patients. Choose by another metric."
            )
        return candidates[int(np.nanargmax(values))]

    def _finished_run(self, cell: Cell, plan: Plan) -> FinishedRun:
        facts = {"pretrain": self.pretrain(plan), "train": self._run(plan.training)["train"]}
        trained = tested = Path(plan.training.out)
        if cell.test:
            tested = trained.with_name(f"{trained.name}-test-{digests.digest(cell.test)[:6]}")
            evaluate(trained, cell.test | {"trainer": _on_one_device(plan.training).trainer}, tested)
        return FinishedRun(plan.training, plan.point, tested, flat(facts))

    def _run(self, config: Config) -> dict[str, Any]:
        if config.out not in self._finished:
            self._finished[config.out] = pipeline.run(_on_one_device(config))
        return self._finished[config.out]

    def _plan(self, point: dict[str, Any], config: Config, fold: int | None, repeat: int) -> Plan:
        if fold:
            config = replace(config, cohort=replace(config.cohort, folds=self.study.folds, fold=fold))
        if learns_outcomes(config) or member_configs(config):  # its pretraining depends on the task or on its members
            return Plan(point, None, self._placed(replace(config, seed=config.seed + repeat)))
        pretraining = self._placed(_pretraining_alone(config), "-pretrained") if pretrains(config) else None
        start = PretrainConfig(max_steps=0, start_from=pretraining.out if pretraining else config.pretrain.start_from)
        return Plan(point, pretraining, self._placed(replace(config, pretrain=start, seed=config.seed + repeat)))

    def _placed(self, config: Config, suffix: str = "") -> Config:
        keys = {key: value for key, value in flat(recorded(config)).items() if not within(key, ["out", *HOW_ONLY])}
        return replace(config, out=str(self.folder / f"{config.model['name']}{suffix}-{digests.digest(keys)[:10]}"))


def _pretraining_alone(config: Config) -> Config:
    """Without all that cannot change the pretrained weights. Only folds make their patients depend on the labels."""
    rules = config.cohort
    plugin = plugin_class(config.model["name"])
    if rules.pretrain_fraction or not rules.folds:
        rules = CohortConfig(
            split_fractions=rules.split_fractions, pretrain_fraction=rules.pretrain_fraction, test_from=rules.test_from
        )
    assert issubclass(plugin, Decoder)
    defaults = asdict(plugin.Config())
    model = config.model | {key: defaults[key] for key in plugin.fine_tuning_only}
    return replace(config, cohort=rules, model=model, train=TrainConfig(max_steps=0), evaluation=EvaluationConfig())


def _on_one_device(config: Config) -> Config:
    """More devices would each start the whole study again."""
    devices = config.trainer.get("devices")
    one = devices if isinstance(devices, list) and len(devices) == 1 else 1
    return replace(config, trainer=config.trainer | {"devices": one, "num_nodes": 1})
