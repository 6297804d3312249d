"""The ways to learn from a shot. Each is set up once, and then gives the test rows' risks for any shot."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import load_file
from scipy import sparse
from scipy.special import expit

from catchfm import storage
from catchfm.data.config import VocabularyConfig
from catchfm.data.samples import Samples
from catchfm.data.views.counts import CountView
from catchfm.data.vocabulary import Vocabulary
from catchfm.explain.embeddings import Embedder, embedded_batches
from catchfm.preparation import Prepared
from catchfm.training import phases
from catchfm.training.gradient import WEIGHTS, Decoder
from catchfm.training.prediction import predict
from catchfm.training.registry import plugin_class
from catchfm.training.saved import SavedModel
from catchfm.training.trainer import on_best_device
from catchfm.transfer.heads import tuned_risk
from catchfm.transfer.mapping import with_mapping
from catchfm.transfer.shots import ALL, Shot

METHODS = {
    "probe": "Frozen probe",
    "fine_tune": "Fine-tuned",
    "logistic": "Counts, logistic",
    "gbm": "Counts, GBM",
    "forest": "Counts, forest",
}
# An epoch of a few shots is a single step.
_LEAST_STEPS = 50


@dataclass(frozen=True)
class Learners:
    weights: SavedModel
    pretrained: bool  # and not fine-tuned
    data: Prepared
    train: pa.Table
    tuning: pa.Table
    test: pa.Table
    shots: Sequence[Shot]

    def __getitem__(self, method: str) -> Callable[[Shot], np.ndarray]:
        if method == "fine_tune":
            return self._fine_tuned
        head, features = ("logistic", self._embeddings) if method == "probe" else (method, self._counts)
        return partial(self._classified, head, features)

    @cached_property
    def samples(self) -> list[Samples]:
        """The three splits, in the model's codes."""
        return [self.data.samples(rows, self.weights.vocabulary) for rows in (self.train, self.tuning, self.test)]

    @cached_property
    def _used(self) -> list[np.ndarray]:
        """The rows of each split that need features."""
        drawn = ([shot.train for shot in self.shots], [shot.tuning for shot in self.shots])
        return [*(np.unique(np.concatenate(rows)) for rows in drawn), np.arange(len(self.test))]

    @cached_property
    def _embeddings(self) -> list[np.ndarray]:
        embed = Embedder(on_best_device(self._frozen(), self.data.config.trainer))
        parts = (embedded_batches(samples[rows]) for samples, rows in zip(self.samples, self._used, strict=True))
        return [np.concatenate(list(map(embed, batches)), dtype=np.float64) for batches in parts]

    @cached_property
    def _counts(self) -> list[sparse.csr_matrix]:
        """In the site's own codes, so that the baselines lose nothing to the mapping."""
        data = replace(self.data, shards=with_mapping(self.data.shards, None, None))
        vocabulary = Vocabulary.empty().grown(data.shards, data.index_rows("pretrain", "train"), VocabularyConfig())
        view, splits = CountView(vocabulary, [], groups=True), (self.train, self.tuning, self.test)
        parts = (data.samples(rows.take(used), vocabulary) for rows, used in zip(splits, self._used, strict=True))
        return [sparse.vstack(list(map(view, samples.batches())), "csr", np.float64) for samples in parts]

    def _classified(self, head: str, features: Sequence[Any], shot: Shot) -> np.ndarray:
        train, tuning = (
            (features[split][np.searchsorted(self._used[split], rows)], self.samples[split].labels[rows])
            for split, rows in enumerate((shot.train, shot.tuning))
        )
        return tuned_risk(head, train, tuning, features[2])

    def _fine_tuned(self, shot: Shot) -> np.ndarray:
        config, (train, tuning, test), rows = self.data.config, self.samples, len(shot.train)
        settings = config.train
        if shot.k != ALL:
            settings = replace(settings, negatives_per_case=None, batch_size=min(settings.batch_size, rows))
            steps = settings.max_steps or max(_LEAST_STEPS, self._new_model().steps(settings, rows))
            settings = replace(settings, max_steps=steps)
        with storage.temporary(Path(config.out).expanduser()) as folder:
            places = folder / "checkpoints", folder / "logs", folder / "model"
            job = phases.Job(
                self.weights.card["plugin"], config.seed + shot.replicate, config.trainer, self.weights, *places
            )
            fitted = phases.train(self._new_model(), train[shot.train], tuning[shot.tuning], settings, job)
            return expit(predict(fitted.load(), test, config.trainer))

    def _new_model(self) -> Any:
        plugin = plugin_class(self.weights.card["plugin"])
        # What was pretrained on outcomes has had more than k labels of this one.
        config = replace(self.weights.config, **plugin.next_token_only) if self.pretrained else self.weights.config
        return plugin(config, self.weights.vocabulary)

    def _frozen(self) -> Any:
        """Pretrained weights have no prediction layer. It gets zeros, as only its input is wanted."""
        model = self._new_model()
        if not isinstance(model, Decoder):
            return self.weights.load()
        model.network, saved = model.build(), load_file(self.weights.path / WEIGHTS)
        state = {name: saved.get(name, torch.zeros(value.shape)) for name, value in model.network.state_dict().items()}
        model.network.load_state_dict(state, assign=True)
        return model
