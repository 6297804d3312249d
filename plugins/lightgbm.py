"""LightGBM (Ke et al., 2017), a baseline of CATCH-FM.

Input: the `counts` view. The paper gives it one bag of codes. Here it also has windows, groups, values, age and sex.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import torch

from catchfm.data.samples import Samples
from catchfm.errors import UserError
from catchfm.training.counting import BoostingConfig, CountPlugin

_PARAMETERS = {
    "objective": "binary",
    "learning_rate": 0.03,
    "num_leaves": 12,
    "min_data_in_leaf": 30,
    "feature_fraction": 0.3,
    "lambda_l2": 10.0,
    "max_bin": 63,
}


class LightGBM(CountPlugin):
    @dataclass
    class Config(BoostingConfig):
        parameters: dict[str, Any] = field(default_factory=lambda: dict(_PARAMETERS))  # LightGBM's own

    def fit(self, train: Samples, tuning: Samples, seed: int) -> None:
        repeatable = {"seed": seed, "deterministic": True, "force_col_wise": True, "verbose": -1}
        data = lightgbm.Dataset(self.counts(train), train.labels, weight=self.weights(train))
        try:
            self.booster = lightgbm.train(
                {**repeatable, "num_threads": torch.get_num_threads(), **self.config.parameters},
                data,
                self.config.rounds,
                valid_sets=[data.create_valid(self.counts(tuning), tuning.labels, self.weights(tuning))],
                callbacks=[lightgbm.early_stopping(self.config.patience, verbose=False)],
            )
        except (lightgbm.basic.LightGBMError, ValueError, TypeError) as error:
            raise UserError(f"LightGBM refuses model.parameters: {str(error).splitlines()[0]}") from None

    def log_odds(self, inputs: Any) -> np.ndarray:
        return np.asarray(self.booster.predict(inputs, raw_score=True))

    def contributions(self, inputs: Any) -> Any:
        return self.booster.predict(inputs, pred_contrib=True)

    def save(self, folder: Path) -> None:
        (folder / "trees.txt").write_text(self.booster.model_to_string(), "utf-8")

    def load(self, folder: Path) -> None:
        self.booster = lightgbm.Booster(model_str=(folder / "trees.txt").read_text("utf-8"))
