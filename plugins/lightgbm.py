"""LightGBM (Ke et al., 2017), a baseline of CATCH-FM.

Input: the `counts` view. The paper gives it one bag of codes. Here it also has windows, groups, values, age and sex,
and its trees start from a smooth curve of those last two.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import torch
from scipy import sparse

from catchfm.data.samples import Samples
from catchfm.errors import UserError
from catchfm.training.boosting import BoostingPlugin
from catchfm.training.counting import BoostingConfig

_PARAMETERS = {
    "objective": "binary",
    "learning_rate": 0.03,
    "num_leaves": 12,
    "min_data_in_leaf": 30,
    "feature_fraction": 0.3,
    "lambda_l2": 10.0,
    "max_bin": 63,
}


class LightGBM(BoostingPlugin):
    @dataclass
    class Config(BoostingConfig):
        parameters: dict[str, Any] = field(default_factory=lambda: dict(_PARAMETERS))  # LightGBM's own

    def fit(self, train: Samples, tuning: Samples, seed: int) -> None:
        repeatable = {"seed": seed, "deterministic": True, "force_col_wise": True, "verbose": -1}
        inputs = self.counts(train)
        self.fit_start(train, inputs)
        data = self._dataset(train, inputs)
        try:
            self.booster = lightgbm.train(
                {**repeatable, "num_threads": torch.get_num_threads(), **self.config.parameters},
                data,
                self.config.rounds,
                valid_sets=[self._dataset(tuning, self.counts(tuning)).set_reference(data)],
                callbacks=[lightgbm.early_stopping(self.config.patience, verbose=False)],
            )
        except (lightgbm.basic.LightGBMError, ValueError, TypeError) as error:
            raise UserError(f"LightGBM refuses model.parameters: {str(error).splitlines()[0]}") from None

    def _dataset(self, samples: Samples, inputs: Any) -> lightgbm.Dataset:
        return lightgbm.Dataset(inputs, samples.labels, weight=self.weights(samples), init_score=self.start(inputs))

    def log_odds(self, inputs: Any) -> np.ndarray:
        trees = np.asarray(self.booster.predict(inputs, raw_score=True))
        start = self.start(inputs)
        return trees if start is None else start + trees

    def contributions(self, inputs: Any) -> Any:
        trees = self.booster.predict(inputs, pred_contrib=True)
        start = self.start(inputs)
        if start is None:
            return trees
        return trees + sparse.hstack([sparse.csr_matrix(inputs.shape), start[:, None]], "csr")  # in the bias's column

    def save(self, folder: Path) -> None:
        (folder / "trees.txt").write_text(self.booster.model_to_string(), "utf-8")

    def load(self, folder: Path) -> None:
        self.booster = lightgbm.Booster(model_str=(folder / "trees.txt").read_text("utf-8"))
