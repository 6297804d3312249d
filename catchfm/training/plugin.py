"""What every model is, and the base of those that are fitted without gradients."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from lightning import LightningModule

from catchfm.data.micro_batches import MicroBatchLimit
from catchfm.data.module import ScoringBatch
from catchfm.data.samples import Histories, Samples
from catchfm.data.streams import View
from catchfm.data.vocabulary import Vocabulary
from catchfm.training.hardware import Devices


class Plugin(LightningModule):
    """A typed config, a view, and one log-odds for each sample. Subclass FittedPlugin, GradientPlugin or Decoder."""

    @dataclass
    class Config:
        """The plugin's `model.*` keys."""

    # This model's defaults for the `pretrain` and `train` sections.
    defaults: ClassVar[dict[str, dict[str, Any]]] = {}
    # Config values that turn off pretraining on outcomes, which scaling laws and tests with few labels must not have.
    next_token_only: ClassVar[dict[str, Any]] = {}
    # Samples in one forward pass when scoring.
    scoring_batch_size = 1024
    # bf16 pays on a CPU only for wide matrix products.
    bf16_on_cpu = False
    # Where it runs fastest, unless the config names devices. A GPU only waits on a model of many small operations.
    best_on = "all_gpus"  # or "one_gpu", or "cpu"

    def __init__(self, config: Any, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.config = config
        self.vocabulary = vocabulary
        self.automatic_optimization = False
        self.features: dict[str, Any] = {}

    @property
    def stores_training_data(self) -> bool:
        """Whether the fitted model holds training samples, as nearest neighbours does, and so must not be saved."""
        return False

    def select_features(self, train: Samples) -> dict[str, Any]:
        """Whatever the view or network needs from the training samples, as JSON values. It becomes `self.features`."""
        return {}

    def fit_features(self, train: Samples, start_from: Path | None = None) -> None:
        """The first step of training. `start_from` is the model folder whose weights it starts from."""
        self.features = self.select_features(train)

    def restore(self, folder: Path, features: dict[str, Any]) -> None:
        """Become the fitted model in `folder`, whose card holds those features."""
        self.features = features
        self.load(folder)

    def view(self) -> View:
        """The function from cut histories to this model's input."""
        raise NotImplementedError

    def log_odds(self, inputs: Any) -> np.ndarray:
        """From the view's output to (samples,)."""
        raise NotImplementedError

    def save(self, folder: Path) -> None:
        """Write the fitted model, with no pickle and nothing about any one patient."""
        raise NotImplementedError

    def load(self, folder: Path) -> None:
        raise NotImplementedError

    def score(self, histories: Histories) -> np.ndarray:
        """Log-odds in this process and on the model's own device, outside a Trainer."""
        self.eval()
        view = self.view()
        return np.concatenate([self.log_odds(view(batch)) for _, batch in self.micro_batches(histories)])

    def micro_batches(self, histories: Histories, *, gradients: bool = False) -> Iterator[tuple[np.ndarray, Histories]]:
        """The rows and histories of each forward pass that the model's own device can hold."""
        return self.scoring_limit(Devices.single(self.device), gradients=gradients).split(histories)

    def scoring_limit(self, devices: Devices, *, gradients: bool = False) -> MicroBatchLimit:
        """What one forward pass may hold. With `gradients` it is kept for a backward pass, as in attribution."""
        return MicroBatchLimit(self.scoring_batch_size)

    def configure_model(self) -> None:
        """Lightning's sharding strategy requires this hook, even of a model with nothing to shard."""

    def predict_step(self, batch: ScoringBatch) -> tuple[Any, np.ndarray]:
        return batch.rows, self.log_odds(batch.inputs)


class FittedPlugin(Plugin):
    """A tree or scikit-learn model, which the Trainer fits in one step and one process."""

    defaults: ClassVar = {"train": {"negatives_per_case": 50}}
    scoring_batch_size = 4096
    best_on = "cpu"

    def fit(self, train: Samples, tuning: Samples, seed: int) -> None:
        """Fit on `train`. `tuning` is for early stopping."""
        raise NotImplementedError

    def training_step(self, fit: Callable[[], None]) -> None:
        fit()

    def configure_optimizers(self) -> None:
        return None
