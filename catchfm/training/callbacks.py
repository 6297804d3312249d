"""What happens between training steps, as small Lightning callbacks that share a phase's TrainingState."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import ceil, inf, isfinite
from time import perf_counter
from typing import Any, NamedTuple

import torch
from lightning import Callback, Trainer
from torch import Tensor

from catchfm.base.progress import console
from catchfm.data.module import Step
from catchfm.errors import Stopped, UserError
from catchfm.training import hardware
from catchfm.training.checkpoints import Checkpoints, TrainingState
from catchfm.training.config import TUNING_METRICS, TrainConfig
from catchfm.training.sharding import all_reduce_sum
from catchfm.training.steps import Phase

_CURVE_POINTS = 1000
# However rarely a phase logs, it notices a signal or a loss that is not finite within this many steps.
_MAX_PENDING_STEPS = 10
# Unless told otherwise, save as often as keeps saving under 2% of the time, and at most every few seconds.
_WAIT_PER_SAVING_SECOND = 50
_MIN_WAIT_SECONDS = 3


class _Pending(NamedTuple):
    """A step whose loss and gradient norm are still on the device."""

    outputs: dict[str, Any]
    num_targets: int
    flops: float


class TrainingLog(Callback):
    """Fetches the losses of several steps at once, stops if one is not finite, and logs them with the speed."""

    def __init__(self, phase: Phase, state: TrainingState, every: int) -> None:
        self._phase = phase
        self._state = state
        self._every = every
        self._pending: list[_Pending] = []

    @property
    def caught_up(self) -> bool:
        """Whether every step so far is recorded, and known to be finite. All ranks agree on this."""
        return not self._pending

    def restart_clock(self) -> None:
        self._started = perf_counter()

    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        # The first step allocates, and the second may compile again for shapes that vary.
        self._warm_from = self._state.step + (2 if model.execution.compiled else 1)
        self.restart_clock()

    def on_train_batch_end(self, trainer: Trainer, _: Any, outputs: Any, step: Step, __: int) -> None:
        self._pending.append(_Pending(outputs, step.num_targets, step.flops))
        done = step.number + 1
        if done <= self._warm_from or done % self._every == 0 or len(self._pending) == _MAX_PENDING_STEPS:
            self._catch_up(trainer)

    def on_validation_start(self, trainer: Trainer, _: Any) -> None:
        if self._pending:
            self._catch_up(trainer)

    def on_validation_end(self, *_: Any) -> None:
        self.restart_clock()

    def _catch_up(self, trainer: Trainer) -> None:
        pending = self._pending
        self._pending = []
        state = self._state
        devices = self._phase.devices
        losses = torch.stack([step.outputs["loss"] for step in pending])
        own_flops = losses.new_full((1,), sum(step.flops for step in pending))
        *mean_losses, flops = all_reduce_sum(trainer, torch.cat([losses, own_flops]))
        norms = torch.stack([step.outputs["gradient_norm"] for step in pending]).tolist()
        seconds = perf_counter() - self._started
        num_targets = sum(step.num_targets for step in pending)

        for loss, norm in zip(mean_losses, norms, strict=True):
            state.step += 1
            if not isfinite(loss + norm):
                raise self._phase.diverged(state.step)
            if state.step % ceil(self._phase.steps / _CURVE_POINTS) == 0:
                state.curves["loss"].append([state.step, loss])
        peak_flops = inf
        if flops:  # they are counted in pretraining alone
            peak_flops = devices.count * hardware.peak_flops(trainer.strategy.root_device, devices.bf16)
        if state.step > self._warm_from:
            state.timed_targets += num_targets
            state.timed_seconds += seconds
            state.seconds_at_peak += flops / peak_flops

        if state.step % self._every == 0 or state.step == self._phase.steps:
            values = {"loss": loss, "gradient_norm": norm, "learning_rate": pending[-1].outputs["learning_rate"]}
            unit = "tokens" if flops else "samples"
            values[f"{unit}_per_second"] = num_targets / seconds
            if flops:
                values["mfu"] = flops / peak_flops / seconds
            for logger in trainer.loggers:
                logger.log_metrics({f"{self._phase.name}/{name}": value for name, value in values.items()}, state.step)
        self.restart_clock()


class TuningCurves(Callback):
    """Records what each validation logged, and has the last step validated."""

    def __init__(self, phase: Phase, state: TrainingState) -> None:
        self._phase = phase
        self._state = state

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step == self._phase.steps:
            trainer.should_stop = True  # Lightning validates before it stops

    def on_validation_end(self, trainer: Trainer, _: Any) -> None:
        for name in ("loss", *TUNING_METRICS):
            score = trainer.callback_metrics.get(f"{self._phase.name}/tuning_{name}")
            if score is not None and score.isfinite():
                self._state.curves.setdefault(f"tuning_{name}", []).append([self._state.step, float(score)])


class BestWeights(Callback):
    """Keeps the weights with the best score on tuning, stops when patience runs out, and ends the phase on them."""

    def __init__(self, config: TrainConfig, state: TrainingState) -> None:
        self._config = config
        self._state = state
        self.weights: dict[str, Tensor] = {}

    def on_train_start(self, _: Trainer, model: Any) -> None:
        frozen = {name for name, weight in model.network.named_parameters() if not weight.requires_grad}
        self.weights |= {
            name: value.clone() for name, value in model.network.state_dict().items() if name not in frozen
        }

    def on_validation_end(self, trainer: Trainer, model: Any) -> None:
        state = self._state
        monitor = self._config.monitor
        curve = state.curves.get(f"tuning_{monitor}", [])
        scores = {int(step): score for step, score in curve}
        if state.step not in scores:
            raise UserError(f"train.monitor={monitor} needs cases and controls in tuning. Raise train.eval_batches.")
        best_of = min if monitor == "loss" else max
        state.best_step = best_of(scores, key=scores.__getitem__)
        validations_since_best = sum(step > state.best_step for step in scores)
        if state.best_step == state.step:
            _copy(model.network.state_dict(), self.weights)
        elif self._config.patience and validations_since_best >= self._config.patience:
            trainer.should_stop = True

    def on_train_end(self, _: Trainer, model: Any) -> None:
        _copy(self.weights, model.network.state_dict())


class Checkpointer(Callback):
    """Resumes from the last checkpoint, and saves one at intervals and on SIGTERM or Ctrl-C.

    It saves at the start of a step, when the one before has been recorded and any validation of it is over.
    """

    def __init__(
        self, phase: Phase, state: TrainingState, checkpoints: Checkpoints, log: TrainingLog, best: dict[str, Tensor]
    ) -> None:
        self._phase = phase
        self._state = state
        self._checkpoints = checkpoints
        self._log = log
        self._best = best
        self._signalled = False
        seconds = phase.config.checkpoint_seconds
        self._wait = _MIN_WAIT_SECONDS if seconds is None else seconds

    @contextmanager
    def catching_signals(self, trainer: Trainer) -> Iterator[None]:
        """A signal only sets a flag, so that all ranks stop together: after saving a step, or when the block ends."""
        before = {}
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                before[number] = signal.signal(number, lambda *_: setattr(self, "_signalled", True))
        try:
            yield
            if all_reduce_sum(trainer, [self._signalled])[0]:
                raise self._stopped()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        self._checkpoints.restore(trainer, model.network, self._best)
        self._saved_step = self._state.step
        self._saved_at = perf_counter()

    def on_train_batch_start(self, trainer: Trainer, model: Any, *_: Any) -> None:
        if not self._log.caught_up:
            return
        is_due_here = perf_counter() - self._saved_at >= self._wait
        stop, due = all_reduce_sum(trainer, [self._signalled, is_due_here])  # if on any rank
        if (stop or due) and self._state.step > self._saved_step:
            started = perf_counter()
            self._checkpoints.save(trainer, model.network, self._best, self._state)
            self._saved_step = self._state.step
            self._saved_at = perf_counter()
            if self._phase.config.checkpoint_seconds is None:
                self._wait = max(_MIN_WAIT_SECONDS, _WAIT_PER_SAVING_SECOND * (self._saved_at - started))
            self._log.restart_clock()
        if stop:
            raise self._stopped()

    def _stopped(self) -> Stopped:
        return Stopped(f"Stopped at step {self._state.step} of {self._phase.name}. Run the same command to go on.")


class PhaseProgress(Callback):
    """Says how the phase is carried out, and advances its bar."""

    def __init__(self, state: TrainingState, advance: Callable[[float], None]) -> None:
        self._state = state
        self._advance = advance

    def on_train_start(self, _: Trainer, model: Any) -> None:
        self._state.execution = model.describe_execution()
        console.print(f"{model.phase.name}:", *(f"{key}={value}" for key, value in self._state.execution.items()))
        self._advance(self._state.step)

    def on_train_batch_end(self, *_: Any) -> None:
        self._advance(1)


def _copy(source: dict[str, Tensor], target: dict[str, Tensor]) -> None:
    for name in source.keys() & target.keys():
        target[name].copy_(source[name])
