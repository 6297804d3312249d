"""The base of models that pretrain the hazard head, and start each task from the output of it that suits the task."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import default_convert

from catchfm.data.samples import Histories, Samples
from catchfm.data.streams import Stream, View
from catchfm.training.gradient import WEIGHTS, Pretrainable
from catchfm.training.hazards import HazardHead, best_output, usual_outputs
from catchfm.training.layers import LogOdds
from catchfm.training.outcomes import FollowUp, OutcomeStream, Reads, code_outcomes
from catchfm.training.saved import SavedModel
from catchfm.training.steps import Phase
from catchfm.training.timelines import joined

_RECORDS_FOR_RATES = 2048


class Forecaster(Pretrainable):
    """It learns the outcomes of all the run's tasks in pretraining, and so has seen their labels.

    Supply `read`. Pretraining's network holds `hazard_head` as `hazards`, and has `states(inputs)`. A task's network
    holds `task_head` as `score`, and reads the same states.
    """

    # The common codes that are forecast beside the tasks.
    common_outcomes = 64

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # The values that weights start from where no saved ones replace them, by name.
        self.initial: dict[str, torch.Tensor] = {}

    @classmethod
    def forecasts(cls, config: Any) -> bool:
        """Whether it does so under that model config."""
        return True

    def read(self, records: Histories, reads: Reads) -> Any:
        """The networks' input, from which they give a state on each of those days. Nothing later may reach one."""
        raise NotImplementedError

    def view(self) -> View:
        return self._read_samples

    def _read_samples(self, histories: Histories) -> Any:
        return self.read(*joined(histories))

    def fit_inputs(self, samples: Samples, start_from: Path | None) -> None:
        """Put what both networks need in `self.features`."""

    def outcome_stream(self, follow_up: FollowUp, seed: int) -> OutcomeStream:
        return OutcomeStream(follow_up, self.read, code_outcomes(self.vocabulary, self.common_outcomes), seed)

    def forecasting_stream(self, follow_up: FollowUp, seed: int) -> Stream:
        """What pretraining learns from."""
        return self.outcome_stream(follow_up, seed)

    def fit_pretraining_features(self, follow_up: FollowUp, start_from: Path | None) -> None:
        """The first step of pretraining, as `fit_features` is of training."""
        self.fit_inputs(follow_up.records, start_from)
        stream = self.outcome_stream(follow_up, seed=0)
        records = len(follow_up.records)
        self.features |= {"records": records, "outcomes": stream.outcomes, "labelled_tasks": follow_up.labelled_tasks}
        _, futures = stream.load(0, min(records, _RECORDS_FOR_RATES))
        self.initial["hazards.bias"] = usual_outputs(default_convert(futures))

    def fit_features(self, train: Samples, start_from: Path | None = None) -> None:
        self.fit_inputs(train, start_from)
        if start_from and "outcomes" in SavedModel(start_from).card["features"]:
            self._start_from_best_output(train, SavedModel(start_from))

    def hazard_head(self, width: int) -> HazardHead:
        # A plan is made before the outcomes are known.
        outcomes = self.features.get("outcomes", self.common_outcomes)
        return self._blank(HazardHead(width, outcomes, self.features.get("labelled_tasks", 0)))

    def task_head(self, width: int) -> LogOdds:
        return self._blank(LogOdds(width, 1))

    @torch.no_grad()
    def network_for(self, phase: Phase) -> nn.Module:
        network = super().network_for(phase)
        for name, weight in network.named_parameters():
            if name in self.initial:
                weight.copy_(self.initial[name])
            if name == "score.bias" and not weight.is_meta:
                weight.add_(phase.base_log_odds)  # it was made for even odds
        return network

    def load_with_zero_head(self, folder: Path) -> None:
        self.features = SavedModel(folder).card["features"]
        super().load_with_zero_head(folder)

    @staticmethod
    def _blank(head: Any) -> Any:
        nn.init.zeros_(head.weight)
        nn.init.zeros_(head.bias)
        return head

    @torch.no_grad()
    def _start_from_best_output(self, train: Samples, start: SavedModel) -> None:
        pretrained: Any = type(self)(self.config, self.vocabulary)
        pretrained.features = start.card["features"]
        network = pretrained.network = pretrained.build_pretraining().eval()
        network.load_state_dict(load_file(start.path / WEIGHTS), assign=True)
        view = pretrained.view()

        def outputs(histories: Histories) -> torch.Tensor:
            batches = (default_convert(view(batch)) for _, batch in pretrained.micro_batches(histories))
            return network.hazards(torch.cat([network.states(inputs) for inputs in batches]))

        if best := best_output(train, outputs):
            output, at_even_odds = best
            self.initial["score.weight"] = network.hazards.weight[[output]]
            self.initial["score.bias"] = network.hazards.bias[[output]] - at_even_odds
