"""A network over visits that forecasts many outcomes at once, after MOTOR (arXiv 2301.03150).

Input: `Timelines`, which hold each visit's codes and values, and the days on which a record is read. In place of
MOTOR's transformer it keeps sums of the visits that decay with time, so one pass gives all of a patient's times.
Pretraining fits the hazard head to all the run's tasks. A task's own phase starts from the output that suits it best.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

from catchfm.data.samples import Histories, Samples
from catchfm.errors import require_at_least
from catchfm.explain.embeddings import Embedder
from catchfm.plugins.hazard.cooccurrence import cooccurrence_embeddings
from catchfm.plugins.hazard.network import OutcomeNetwork, RiskNetwork
from catchfm.training.forecaster import Forecaster
from catchfm.training.gradient import WEIGHTS
from catchfm.training.outcomes import Reads
from catchfm.training.saved import SavedModel
from catchfm.training.steps import Phase
from catchfm.training.timelines import Timelines, timelines
from catchfm.training.visit_encoder import EncoderConfig, VisitEncoder, choose_measurements


class Hazard(Forecaster):
    @dataclass
    class Config(EncoderConfig):
        cooccurrence_width: int = 128
        outcomes: int = 64
        encoder_rate: float = 0.3

        def __post_init__(self) -> None:
            super().__post_init__()
            require_at_least(self, 1, "cooccurrence_width")
            require_at_least(self, 0, "outcomes", "encoder_rate")

    architecture = ("units", "width", "cooccurrence_width", "pool_days")
    code_input = "embeddings"
    best_on = "one_gpu"
    defaults: ClassVar = {
        "pretrain": {
            "epochs": 6,
            "batch_size": 64,
            "learning_rate": 5e-3,
            "weight_decay": 0.5,
            "warmup": 0.1,
            "decay": 0.9,
            "final_rate": 0.0,
            "eval_batches": 8,
        },
        "train": {
            "epochs": 1,
            "batch_size": 128,
            "learning_rate": 1e-3,
            "negatives_per_case": 10,
            "decay": 0.9,
            "final_rate": 0.0,
        },
    }

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.common_outcomes = self.config.outcomes

    def read(self, records: Histories, reads: Reads) -> Timelines:
        return timelines(records, reads)

    def fit_inputs(self, samples: Samples, start_from: Path | None) -> None:
        """Weights that start from others keep their measurements and fixed embeddings. A new code learns its own."""
        if start_from:
            self.features = {"measured": SavedModel(start_from).card["features"]["measured"]}
            return
        self.features = {"measured": choose_measurements(samples, self.vocabulary, self.config.measurements)}
        embeddings = cooccurrence_embeddings(samples, len(self.vocabulary), self.config.cooccurrence_width)
        self.initial["cooccurrence.weight"] = torch.from_numpy(embeddings)

    def build(self) -> nn.Module:
        return RiskNetwork(self._encoder(), len(self.vocabulary), self.task_head(self.config.width))

    def build_pretraining(self) -> nn.Module:
        hazards = self.hazard_head(self.config.width)
        return OutcomeNetwork(self._encoder(), len(self.vocabulary), hazards, self.features["records"])

    def _encoder(self) -> VisitEncoder:
        measured = self.features.get("measured", [])
        return VisitEncoder(self.config, self.vocabulary, measured, self.config.cooccurrence_width)

    def head(self, network: Any) -> nn.Linear:
        return network.score

    def value_tables(self, network: Any) -> list[torch.Tensor]:
        return network.encoder.value_tables

    def lr_multiplier(self, name: str, phase: Phase) -> float:
        if name.startswith("cooccurrence"):
            return 0.0
        if phase.pretraining or not phase.start_from or name.startswith("score"):
            return 1.0
        return 0.0 if name.startswith(("encoder.codes", "encoder.groups")) else self.config.encoder_rate

    def load_pretrained_embedder(self, folder: Path) -> Callable[[Histories], np.ndarray] | None:
        if "score.weight" in load_file(folder / WEIGHTS):
            return None
        self.load_with_zero_head(folder)
        return Embedder(self)
