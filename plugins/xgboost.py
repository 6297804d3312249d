"""XGBoost (Chen and Guestrin, 2016), a baseline of CATCH-FM.

Input: the `counts` view. The paper gives it one bag of codes. Here it also has windows, groups, values, age and sex,
and its trees start from a smooth curve of those last two.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xgboost

from catchfm.data.samples import Samples
from catchfm.errors import UserError
from catchfm.training.boosting import BoostingPlugin
from catchfm.training.counting import BoostingConfig

_PARAMETERS = {
    "objective": "binary:logistic",
    "learning_rate": 0.05,
    "max_depth": 4,
    "min_child_weight": 1.0,
    "subsample": 0.8,
    "colsample_bytree": 0.3,
    "reg_lambda": 10.0,
    "max_bin": 64,
}


class XGBoost(BoostingPlugin):
    @dataclass
    class Config(BoostingConfig):
        parameters: dict[str, Any] = field(default_factory=lambda: dict(_PARAMETERS))  # XGBoost's own

    def fit(self, train: Samples, tuning: Samples, seed: int) -> None:
        inputs = self.counts(train)
        self.fit_start(train, inputs)
        stopping = self._matrix(self.counts(tuning), label=tuning.labels, weight=self.weights(tuning))
        try:
            self.booster = xgboost.train(
                {"seed": seed, "nthread": torch.get_num_threads(), **self.config.parameters},
                self._matrix(inputs, label=train.labels, weight=self.weights(train)),
                self.config.rounds,
                evals=[(stopping, "tuning")],
                callbacks=[xgboost.callback.EarlyStopping(rounds=self.config.patience, save_best=True)],
                verbose_eval=False,
            )
        except xgboost.core.XGBoostError as error:
            raise UserError(f"XGBoost refuses model.parameters: {str(error).splitlines()[0]}") from None

    def _matrix(self, inputs: Any, **targets: Any) -> xgboost.DMatrix:
        return xgboost.DMatrix(inputs, base_margin=self.start(inputs), **targets)

    def log_odds(self, inputs: Any) -> np.ndarray:
        return self.booster.predict(self._matrix(inputs), output_margin=True).astype(np.float64)

    def contributions(self, inputs: Any) -> Any:
        return self.booster.predict(self._matrix(inputs), pred_contribs=True)

    def save(self, folder: Path) -> None:
        (folder / "trees.json").write_bytes(self.booster.save_raw("json"))

    def load(self, folder: Path) -> None:
        self.booster = xgboost.Booster(model_file=bytearray((folder / "trees.json").read_bytes()))
