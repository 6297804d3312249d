"""One phase of training by gradients, in Lightning's loop."""

from collections.abc import Callable
from math import ceil

import torch
from lightning import Callback, Trainer

from catchfm.base.progress import progress
from catchfm.data.module import Loading, TrainingData
from catchfm.data.streams import Stream
from catchfm.errors import UserError
from catchfm.training.callbacks import BestWeights, Checkpointer, PhaseProgress, TrainingLog, TuningCurves
from catchfm.training.checkpoints import Checkpoints, TrainingState
from catchfm.training.config import TrainConfig
from catchfm.training.gradient import Decoder, GradientPlugin
from catchfm.training.private_apis import set_step_counters
from catchfm.training.steps import Phase


def fit_by_gradients(
    trainer: Trainer,
    model: GradientPlugin,
    phase: Phase,
    train: Stream,
    tuning: Stream,
    checkpoints: Checkpoints,
    publish: Callable[[TrainingState], None],
) -> None:
    """Run the phase, from the last checkpoint if there is one, and publish the result."""
    model.begin_phase(phase)
    config = phase.config
    state = checkpoints.state()
    tuning_items = ceil(tuning.items_per_epoch)
    if config.eval_batches:
        tuning_items = min(tuning_items, config.eval_batches * config.batch_size)
    data = TrainingData(
        train=train,
        tuning=tuning,
        tuning_items=tuning_items,
        batch_size=config.batch_size,
        first_step=state.step,
        steps=phase.steps,
        loading=lambda: Loading(model.execution.limit, model.execution.workers),
        count_flops=model.flops if phase.pretraining and isinstance(model, Decoder) else None,
    )
    epoch_steps = ceil(train.items_per_epoch / config.batch_size)
    trainer.val_check_interval = config.eval_every or max(10, min(epoch_steps, phase.steps // 5))
    set_step_counters(trainer, state.step, phase.steps)

    log = TrainingLog(phase, state, trainer.log_every_n_steps)  # type: ignore[attr-defined]
    best = BestWeights(config, state) if isinstance(config, TrainConfig) else None
    checkpointer = Checkpointer(phase, state, checkpoints, log, best.weights if best else {})
    with progress(_label(phase, train), phase.steps) as advance, checkpointer.catching_signals(trainer):
        # The order matters: a score is recorded before it is compared, and the best weights exist before they load.
        ours: list[Callback] = [TuningCurves(phase, state)]
        if best:
            ours.append(best)
        ours += [checkpointer, PhaseProgress(state, advance), log]
        trainer.callbacks[:0] = ours  # type: ignore[attr-defined]
        try:
            trainer.fit(model, datamodule=data)
        except torch.OutOfMemoryError:
            advice = f"Set a lower {phase.name}.micro_batch_size, or {phase.name}.activation_checkpointing=true"
            raise UserError(f"The device ran out of memory. {advice}, and run the command again.") from None
        publish(state)


def _label(phase: Phase, train: Stream) -> str:
    epochs = phase.steps * phase.config.batch_size / train.items_per_epoch
    return f"Pretraining, {epochs:,.2f} epochs" if phase.pretraining else "Training"
