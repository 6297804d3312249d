"""A network's training and validation steps, as Lightning's loops call them."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torchmetrics import SumMetric

from catchfm.data.module import Step
from catchfm.errors import UserError
from catchfm.metrics.screening import ScreeningMetrics
from catchfm.training import sharding
from catchfm.training.config import TUNING_METRICS, PhaseConfig, PretrainConfig
from catchfm.training.execution import Execution
from catchfm.training.hardware import Devices
from catchfm.training.plugin import Plugin


@dataclass(frozen=True)
class Phase:
    """One training phase: pretraining or fine-tuning."""

    config: PhaseConfig
    steps: int
    seed: int
    start_from: Path | None = None  # a model folder, whose weights are taken wherever names match
    devices: Devices = Devices()  # noqa: RUF009 (it is frozen)
    tokens_per_item: float = 0.0  # of a decoder, on average
    specificity: float = 0.99  # at which sensitivity is measured on tuning
    base_log_odds: float = 0.0  # of a case among the samples that are drawn
    control_weight: float = 1.0  # how many tuning controls each one that was drawn stands for

    @property
    def pretraining(self) -> bool:
        return isinstance(self.config, PretrainConfig)

    @property
    def name(self) -> str:
        return "pretrain" if self.pretraining else "train"

    def diverged(self, step: int) -> UserError:
        advice = f"Lower {self.name}.learning_rate and run with a new out."
        return UserError(f"The loss is not finite at step {step}; any earlier checkpoint is intact. {advice}")


class TrainingSteps(Plugin):
    """The part of a GradientPlugin that runs a phase, once its network has been built."""

    network: nn.Module
    execution: Execution
    _phase: Phase | None = None

    @property
    def phase(self) -> Phase:
        """The phase that is being trained. A model that was loaded for scoring has none."""
        if self._phase is None:
            raise RuntimeError("This model is not being trained, so it has no phase.")
        return self._phase

    def begin_phase(self, phase: Phase) -> None:
        """Lightning's hooks take no arguments of ours, so this comes before `Trainer.fit`."""
        self._phase = phase

    def loss_and_log_odds(self, inputs: Any, targets: Any) -> tuple[Tensor, Tensor | None]:
        """The summed loss of a micro-batch, and its (samples,) log-odds if the phase has them."""
        if self.phase.pretraining:
            return self.network(inputs, targets), None
        log_odds = self.network(inputs).float()
        return binary_cross_entropy_with_logits(log_odds, targets.labels, targets.weights, reduction="sum"), log_odds

    def training_step(self, step: Step) -> dict[str, Any]:
        """The host never waits for the device here, so it can queue the next step's work meanwhile.

        `loss` is this rank's part of the mean over all the step's targets.
        """
        config = self.phase.config
        optimizer: Any = self.optimizers()
        # Dropout then depends on the step alone, and a resumed run repeats it.
        torch.manual_seed(hash((self.phase.seed, step.number, self.global_rank)))
        loss = torch.zeros((), device=self.device)
        for batch in step.micro_batches:
            is_last = batch is step.micro_batches[-1]
            reduces = is_last or not self.execution.defers_sync
            sharding.sync_gradients(self.network, within_replica=reduces, across_replicas=is_last)
            summed_loss, _ = self.loss_and_log_odds(batch.inputs, batch.targets)
            share = summed_loss * batch.loss_weight / step.num_targets
            self.manual_backward(share * self.trainer.world_size)  # FSDP averages the ranks' gradients
            loss += share.detach()
        grad_norm = sharding.clip_gradients(self.network, config.clip_norm)
        learning_rate = config.learning_rate_at(step.number, self.phase.steps)
        for group in optimizer.param_groups:
            group["lr"] = learning_rate * group["scale"]
        optimizer.step()
        optimizer.zero_grad()
        return {"loss": loss, "gradient_norm": grad_norm, "learning_rate": learning_rate}

    def on_validation_start(self) -> None:
        sharding.share_buffers(self.network)
        self.tuning_loss = SumMetric(nan_strategy="disable").set_dtype(torch.float64).to(self.device)
        self.tuning_targets = 0
        options = {"specificity": self.phase.specificity, "control_weight": self.phase.control_weight}
        self.tuning_metrics = ScreeningMetrics(**options, brief=True, validate_args=False).to(self.device)

    def validation_step(self, step: Step) -> None:
        # Validation is short, and would need graphs of its own.
        with torch.compiler.set_stance("force_eager") if self.execution.compiled else nullcontext():
            for batch in step.micro_batches:
                loss, log_odds = self.loss_and_log_odds(batch.inputs, batch.targets)
                # A dummy adds no loss and no rows, so each row counts once on any number of ranks.
                self.tuning_loss.update(loss * batch.loss_weight)
                if log_odds is not None:
                    rows = slice(0, 0) if batch.is_dummy else slice(None)
                    labels, weights = batch.targets
                    self.tuning_metrics.update(log_odds[rows].double().sigmoid(), labels[rows], weights[rows])
        self.tuning_targets += step.num_targets

    def on_validation_epoch_end(self) -> None:
        sharding.reshard(self.network)
        scores = {"loss": self.tuning_loss.compute() / self.tuning_targets}
        if not scores["loss"].isfinite():
            raise self.phase.diverged(self.global_step)
        if not self.phase.pretraining:
            metrics = self.tuning_metrics.compute()
            scores |= {name: metrics[name] for name in TUNING_METRICS}
        named = {f"{self.phase.name}/tuning_{name}": score for name, score in scores.items()}
        self.log_dict(named | {"step": float(self.global_step)}, logger=bool(self.loggers), sync_dist=True)
