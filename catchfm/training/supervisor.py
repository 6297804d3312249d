"""What happens between training steps: logging, evaluation on tuning, early stopping, checkpoints and stop signals."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import ceil, isfinite
from time import perf_counter
from typing import Any

import torch
from lightning import Callback, Trainer

from catchfm.data.module import Step, StreamModule
from catchfm.errors import Stopped
from catchfm.training import hardware, sharding
from catchfm.training.checkpoints import Checkpoints
from catchfm.training.config import TrainConfig
from catchfm.training.gradient import Decoder, GradientPlugin, Phase

_CURVE_POINTS = 1000
# Unless told otherwise, save as often as keeps saving under 2% of the time, and at most every few seconds.
_WAIT_PER_SAVING_SECOND, _LEAST_WAIT_SECONDS = 50, 3


class Supervisor(Callback):
    def __init__(
        self, model: GradientPlugin, data: StreamModule, checkpoints: Checkpoints, advance: Callable[[float], None]
    ) -> None:
        assert model.phase
        assert data.train
        self.phase: Phase = model.phase
        self.model, self.data, self.checkpoints, self.advance = model, data, checkpoints, advance
        self.record = checkpoints.record()
        self.signalled = False
        self._best: dict[str, torch.Tensor] = {}
        config, epoch = self.phase.config, ceil(data.train.items_per_epoch / data.batch_size)
        self._eval_every = config.eval_every or max(10, min(epoch, self.phase.steps // 5))
        self._wait = _LEAST_WAIT_SECONDS if config.checkpoint_seconds is None else config.checkpoint_seconds
        data.first_step = self.record.step

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """SIGTERM and Ctrl-C only set a flag, so that all ranks stop at one step, after saving it."""
        numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, lambda *_: setattr(self, "signalled", True)) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def on_train_start(self, trainer: Trainer, _: Any) -> None:
        if not self.phase.pretraining:
            frozen = {name for name, weight in self.model.network.named_parameters() if not weight.requires_grad}
            self._best = {name: value.clone() for name, value in self._weights().items() if name not in frozen}
        self.checkpoints.restore(trainer, self.model.network, self._best)
        self.advance(self.record.step)
        self._saved_at = self._ready_at = perf_counter()

    def on_train_batch_end(self, trainer: Trainer, _: Any, outputs: Any, step: Step, __: int) -> None:
        seconds, record = perf_counter() - self._ready_at, self.record
        record.step = step.number + 1
        stop, save, flops = self._add_up(
            self.signalled, perf_counter() - self._saved_at >= self._wait, self._flops(step)
        )
        if step.number > self.data.first_step:
            record.timed_targets, record.timed_seconds = (
                record.timed_targets + step.targets,
                record.timed_seconds + seconds,
            )
        if record.step % ceil(self.phase.steps / _CURVE_POINTS) == 0:
            record.curves["loss"].append([record.step, outputs["mean_loss"]])
            speed = {"tokens_per_second" if self.phase.pretraining else "samples_per_second": step.targets / seconds}
            if flops:
                peak = hardware.peak_flops(self.model.device, trainer.precision == "bf16-mixed")
                speed["mfu"] = flops / seconds / trainer.world_size / peak
            self._log(loss=outputs.pop("mean_loss"), **outputs, **speed)

        finished = record.step == self.phase.steps
        if finished or record.step % self._eval_every == 0:
            finished |= self._evaluate()
        if finished:
            trainer.should_stop = True
        elif stop or save:
            self._save(trainer)
            if stop:
                self.stop_if_signalled()
        self.advance(1)
        self._ready_at = perf_counter()

    def stop_if_signalled(self) -> None:
        """Every rank must call this, once nothing would be lost."""
        if self._add_up(self.signalled)[0]:
            raise Stopped(f"Stopped at step {self.record.step} of {self.phase.name}. Run the same command to go on.")

    def on_train_end(self, *_: Any) -> None:
        _copy(self._best, self._weights())

    def _evaluate(self) -> bool:
        """Record the loss on tuning, keep the best weights, and say whether patience has run out."""
        sharding.share_buffers(self.model.network)
        self.model.eval()
        total, targets, strategy = 0.0, 0, self.model.trainer.strategy
        with torch.no_grad(), strategy.precision_plugin.forward_context():
            for step in map(strategy.batch_to_device, self.data.predict_dataloader()):
                total += sum(float(self.model.summed_loss(p.inputs, p.targets)) * (not p.spare) for p in step.parts)
                targets += step.targets
        sharding.reshard(self.model.network)
        self.model.train()
        loss, curve = self._add_up(total)[0] / targets, self.record.curves["tuning_loss"]
        if not isfinite(loss):
            raise self.phase.diverged(self.record.step)
        if all(loss < earlier for _, earlier in curve):
            self.record.best_step = self.record.step
            _copy(self._weights(), self._best)
        curve.append([self.record.step, loss])
        self._log(tuning_loss=loss)
        patience = self.phase.config.patience if isinstance(self.phase.config, TrainConfig) else None
        return patience is not None and sum(step > self.record.best_step for step, _ in curve) >= patience

    def _save(self, trainer: Trainer) -> None:
        started = perf_counter()
        self.checkpoints.save(trainer, self.model.network, self._best, self.record)
        self._saved_at = perf_counter()
        if self.phase.config.checkpoint_seconds is None:
            self._wait = max(_LEAST_WAIT_SECONDS, _WAIT_PER_SAVING_SECOND * (self._saved_at - started))

    def _flops(self, step: Step) -> float:
        if not (self.phase.pretraining and isinstance(self.model, Decoder)):
            return 0
        return sum(self.model.flops(part.inputs, part.targets) for part in step.parts if not part.spare)

    def _add_up(self, *values: float) -> list[float]:
        """Each value's sum over the ranks."""
        strategy = self.model.trainer.strategy
        tensor = torch.tensor(values, dtype=torch.float64, device=strategy.root_device)
        return strategy.reduce(tensor, reduce_op="sum").tolist()

    def _weights(self) -> dict[str, torch.Tensor]:
        return self.model.network.state_dict()

    def _log(self, **values: float) -> None:
        for logger in self.model.loggers:
            logger.log_metrics({f"{self.phase.name}/{name}": value for name, value in values.items()}, self.record.step)


def _copy(source: dict[str, torch.Tensor], target: dict[str, torch.Tensor]) -> None:
    for name in source.keys() & target.keys():
        target[name].copy_(source[name])
