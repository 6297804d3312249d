"""A network over visits that forecasts many outcomes at once, after MOTOR (arXiv 2301.03150).

Input: `Timelines`, which hold each visit's codes and values, and the days on which a record is read. In place of
MOTOR's transformer it keeps sums of the visits that decay with time, so one pass gives all of a patient's times.
Pretraining fits the hazard head to all the run's tasks. A task's own phase starts from the output that suits it best.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import default_convert

from catchfm.data.samples import Histories, Samples
from catchfm.data.shards import ATTRIBUTE_MODALITY
from catchfm.data.streams import View
from catchfm.errors import UserError, require_at_least
from catchfm.explain.embeddings import Embedder
from catchfm.plugins.hazard.cooccurrence import cooccurrence_embeddings
from catchfm.plugins.hazard.network import Encoder, OutcomeNetwork, RiskNetwork
from catchfm.plugins.hazard.timeline import is_category, sample_timelines, timelines
from catchfm.training.gradient import WEIGHTS, Forecaster
from catchfm.training.hazards import HazardHead, best_output, usual_outputs
from catchfm.training.outcomes import FollowUp, OutcomeStream, code_outcomes
from catchfm.training.saved import SavedModel
from catchfm.training.steps import Phase

_RECORDS_FOR_RATES = 2048
_RECORDS_FOR_VALUES = 20_000


class Hazard(Forecaster):
    @dataclass
    class Config:
        units: int = 64
        width: int = 64
        cooccurrence_width: int = 128
        pool_days: list[int] = field(default_factory=lambda: [120, 500, 10_000])
        measurements: int = 128
        outcomes: int = 64
        dropout: float = 0.2
        code_dropout: float = 0.1
        sparsity: float = 5.0
        encoder_rate: float = 0.3

        def __post_init__(self) -> None:
            require_at_least(self, 1, "units", "width", "cooccurrence_width")
            require_at_least(self, 0, "measurements", "outcomes", "sparsity", "encoder_rate")
            if not (0 <= self.code_dropout < 1 and 0 <= self.dropout < 1):
                raise UserError("code_dropout and dropout must be at least 0 and under 1.")
            if min(self.pool_days, default=0) < 1:
                raise UserError("pool_days must list one or more positive numbers of days.")

    architecture = ("units", "width", "cooccurrence_width", "pool_days")
    code_input = "embeddings"
    best_on = "one_gpu"
    defaults: ClassVar = {
        "pretrain": {
            "epochs": 4,
            "batch_size": 64,
            "learning_rate": 5e-3,
            "weight_decay": 0.1,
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
        # The values that weights start from where no saved ones replace them, by name.
        self._initial: dict[str, torch.Tensor] = {}

    def view(self) -> View:
        return sample_timelines

    def outcome_stream(self, follow_up: FollowUp, seed: int) -> OutcomeStream:
        return OutcomeStream(follow_up, timelines, code_outcomes(self.vocabulary, self.config.outcomes), seed)

    def fit_pretraining_features(self, follow_up: FollowUp, start_from: Path | None) -> None:
        self._fit_inputs(follow_up.records, start_from)
        stream = self.outcome_stream(follow_up, seed=0)
        records = len(follow_up.records)
        self.features |= {"records": records, "outcomes": stream.outcomes, "labelled_tasks": follow_up.labelled_tasks}
        _, futures = stream.load(0, min(records, _RECORDS_FOR_RATES))
        self._initial["hazards.bias"] = usual_outputs(default_convert(futures))

    def fit_features(self, train: Samples, start_from: Path | None = None) -> None:
        self._fit_inputs(train, start_from)
        if start_from:
            self._start_from_best_output(train, start_from)

    def build(self) -> nn.Module:
        return self._initialised(RiskNetwork(self._encoder(), self.config.width))

    def network_for(self, phase: Phase) -> nn.Module:
        network = super().network_for(phase)
        if isinstance(network, RiskNetwork):
            network.score.bias.data += phase.base_log_odds  # it was made for even odds
        return network

    def build_pretraining(self) -> nn.Module:
        hazards = HazardHead(self.config.width, self.features["outcomes"], self.features["labelled_tasks"])
        penalty = self.config.sparsity / self.features["records"]
        return self._initialised(OutcomeNetwork(self._encoder(), hazards, penalty))

    def head(self, network: Any) -> nn.Linear:
        return network.score

    def value_tables(self, network: Any) -> list[torch.Tensor]:
        encoder = network.encoder
        return [encoder.value_columns, encoder.values.weight] if encoder.values else []

    def lr_multiplier(self, name: str, phase: Phase) -> float:
        if name.startswith("encoder.cooccurrence"):
            return 0.0
        if phase.pretraining or not phase.start_from or name.startswith("score"):
            return 1.0
        return 0.0 if name.startswith(("encoder.codes", "encoder.groups")) else self.config.encoder_rate

    def load_pretrained_embedder(self, folder: Path) -> Callable[[Histories], np.ndarray] | None:
        if "score.weight" in load_file(folder / WEIGHTS):
            return None
        self.load_with_zero_head(folder)
        return Embedder(self)

    def load_with_zero_head(self, folder: Path) -> None:
        self.features = SavedModel(folder).card["features"]
        super().load_with_zero_head(folder)

    def _encoder(self) -> Encoder:
        return Encoder(self.config, self.vocabulary, self.features.get("measured", []))

    @torch.no_grad()
    def _initialised(self, network: nn.Module) -> nn.Module:
        for name, weight in network.named_parameters():
            if name in self._initial:
                weight.copy_(self._initial[name])
            elif not name.startswith("encoder"):
                weight.zero_()
        return network

    def _fit_inputs(self, samples: Samples, start_from: Path | None) -> None:
        """Weights that start from others keep their measurements and fixed embeddings. A new code learns its own."""
        if start_from:
            self.features = {"measured": SavedModel(start_from).card["features"]["measured"]}
            return
        counts = np.zeros(len(self.vocabulary))
        for _, histories in samples[np.arange(0, len(samples), ceil(len(samples) / _RECORDS_FOR_VALUES))].stream():
            measured = np.r_[histories.codes[np.isfinite(histories.values)], histories.tokens[is_category(histories)]]
            counts += np.bincount(measured, minlength=len(counts))
        is_test = self.vocabulary.modalities[self.vocabulary.plain_codes] != ATTRIBUTE_MODALITY
        attributes_then_commonest = np.lexsort((-counts, is_test))
        seen = attributes_then_commonest[counts[attributes_then_commonest] > 0]
        self.features = {"measured": seen[: self.config.measurements].tolist()}
        embeddings = cooccurrence_embeddings(samples, len(self.vocabulary), self.config.cooccurrence_width)
        self._initial["encoder.cooccurrence.weight"] = torch.from_numpy(embeddings)

    @torch.no_grad()
    def _start_from_best_output(self, train: Samples, start_from: Path) -> None:
        weights = load_file(start_from / WEIGHTS)
        if "hazards.weight" not in weights:
            return  # they were fine-tuned, and have a prediction layer already
        encoder = self._encoder().eval()
        encoder.load_state_dict({name: weights[f"encoder.{name}"] for name in encoder.state_dict()})

        def outputs(histories: Histories) -> torch.Tensor:
            states = encoder(default_convert(sample_timelines(histories)))
            return nn.functional.linear(states, weights["hazards.weight"], weights["hazards.bias"])

        if best := best_output(train, outputs):
            output, at_even_odds = best
            self._initial["score.weight"] = weights["hazards.weight"][[output]]
            self._initial["score.bias"] = weights["hazards.bias"][[output]] - at_even_odds
