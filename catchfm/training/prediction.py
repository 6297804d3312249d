"""Scoring under the Trainer."""

from typing import Any

import numpy as np
import torch
from lightning.pytorch.callbacks import LambdaCallback

from catchfm.base.progress import progress
from catchfm.data.module import Loading, ScoringData
from catchfm.data.samples import Samples
from catchfm.errors import UserError
from catchfm.training.hardware import Devices
from catchfm.training.plugin import Plugin
from catchfm.training.trainer import make_trainer


def predict(model: Plugin, samples: Samples, settings: dict[str, Any]) -> np.ndarray:
    """Each sample's log-odds, exactly once and in order. Every rank holds the whole model and scores its own share."""
    trainer = make_trainer(model, settings)
    devices = Devices.of(trainer)
    data = ScoringData(samples, model.view(), Loading(model.scoring_limit(devices), devices.workers))
    original_device = model.device
    with progress("Scoring", len(samples) / devices.count) as advance:
        bar = LambdaCallback(on_predict_batch_end=lambda _trainer, _model, outputs, *_: advance(len(outputs[1])))
        trainer.callbacks.append(bar)  # type: ignore[attr-defined]
        batches: Any = trainer.predict(model, datamodule=data)
    model.to(original_device)
    # Each rank fills in its own rows and leaves zeros, so the sum over ranks is the whole.
    log_odds = torch.zeros(len(samples), dtype=torch.float64)
    for rows, values in batches or ():
        log_odds.numpy()[rows.numpy()] = values
    log_odds = trainer.strategy.reduce(log_odds.to(trainer.strategy.root_device), reduce_op="sum").cpu()
    if not log_odds.isfinite().all():
        raise UserError("The model gives scores that are not finite. Train it again with a lower learning rate.")
    return log_odds.numpy()
