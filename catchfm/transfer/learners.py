"""The ways to learn from a shot. Each is set up once, and then gives the test rows' risks for any shot."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse
from scipy.special import expit

from catchfm.base import storage
from catchfm.data.config import VocabularyConfig
from catchfm.data.mapping.shards import with_mapping
from catchfm.data.samples import Samples
from catchfm.data.views.counts import CountView
from catchfm.data.vocabulary import Vocabulary
from catchfm.explain.embeddings import Embedder, embedded_batches
from catchfm.runs.prepare import Prepared
from catchfm.training import phases
from catchfm.training.gradient import Pretrainable
from catchfm.training.prediction import predict
from catchfm.training.registry import plugin_class
from catchfm.training.saved import SavedModel
from catchfm.training.trainer import on_best_device
from catchfm.transfer.heads import tuned_risk
from catchfm.transfer.shots import ALL, Shot

METHODS = {
    "probe": "Frozen probe",
    "fine_tune": "Fine-tuned",
    "logistic": "Counts, logistic",
    "gbm": "Counts, GBM",
    "forest": "Counts, forest",
}
# An epoch of a few shots is a single step.
_MIN_STEPS = 50


@dataclass(frozen=True)
class Learners:
    weights: SavedModel
    pretrained: bool  # and not fine-tuned
    data: Prepared
    train: pa.Table
    tuning: pa.Table
    test: pa.Table
    shots: Sequence[Shot]

    def learner(self, method: str) -> Callable[[Shot], np.ndarray]:
        if method == "fine_tune":
            return self._fine_tuned_risk
        if method == "probe":
            return partial(self._classifier_risk, "logistic", self._embeddings)
        return partial(self._classifier_risk, method, self._counts)

    @cached_property
    def samples(self) -> dict[str, Samples]:
        """Each split, in the model's codes."""
        return {split: self.data.samples(rows, self.weights.vocabulary) for split, rows in self._splits.items()}

    @property
    def _splits(self) -> dict[str, pa.Table]:
        return {"train": self.train, "tuning": self.tuning, "test": self.test}

    @cached_property
    def _used_rows(self) -> dict[str, np.ndarray]:
        """The rows of each split that need features, in rising order."""
        return {
            "train": np.unique(np.concatenate([shot.train for shot in self.shots])),
            "tuning": np.unique(np.concatenate([shot.tuning for shot in self.shots])),
            "test": np.arange(len(self.test)),
        }

    @cached_property
    def _embeddings(self) -> dict[str, np.ndarray]:
        """For each split, (used rows, width)."""
        embed = Embedder(on_best_device(self._frozen_model(), self.data.config.trainer))
        embeddings = {}
        for split, rows in self._used_rows.items():
            batches = embedded_batches(self.samples[split][rows])
            embeddings[split] = np.concatenate([embed(batch) for batch in batches], dtype=np.float64)
        return embeddings

    @cached_property
    def _counts(self) -> dict[str, sparse.csr_matrix]:
        """In the site's own codes, so that the baselines lose nothing to the mapping."""
        data = replace(self.data, shards=with_mapping(self.data.shards, None, None))
        vocabulary = Vocabulary.empty().grown(data.shards, data.index_rows("pretrain", "train"), VocabularyConfig())
        every_column = CountView(vocabulary, [], groups=True)
        # EHRSHOT's baselines have counts alone.
        counted = range(len(every_column.names) - len(every_column.value_columns))
        view = CountView(vocabulary, [], groups=True, columns=counted)
        counts = {}
        for split, rows in self._used_rows.items():
            samples = data.samples(self._splits[split].take(rows), vocabulary)
            counts[split] = sparse.vstack([view(batch) for batch in samples.batches()], "csr", np.float64)
        return counts

    def _classifier_risk(self, head: str, features: dict[str, Any], shot: Shot) -> np.ndarray:
        def features_and_labels(split: str, rows: np.ndarray) -> tuple[Any, np.ndarray]:
            among_used = np.searchsorted(self._used_rows[split], rows)
            return features[split][among_used], self.samples[split].labels[rows]

        train = features_and_labels("train", shot.train)
        tuning = features_and_labels("tuning", shot.tuning)
        return tuned_risk(head, train, tuning, features["test"])

    def _fine_tuned_risk(self, shot: Shot) -> np.ndarray:
        config = self.data.config
        settings = config.train
        if shot.k != ALL:
            rows = len(shot.train)
            settings = replace(settings, negatives_per_case=None, batch_size=min(settings.batch_size, rows))
            steps = settings.max_steps or max(_MIN_STEPS, self._new_model().steps(settings, rows))
            settings = replace(settings, max_steps=steps)
        train = self.samples["train"][shot.train]
        tuning = self.samples["tuning"][shot.tuning]
        with storage.temporary(Path(config.out).expanduser()) as folder:
            job = phases.PhaseJob(
                plugin=self.weights.card["plugin"],
                seed=config.seed + shot.replicate,
                trainer=config.trainer,
                start_from=self.weights,
                checkpoints=folder / "checkpoints",
                logs=folder / "logs",
                result=folder / "model",
            )
            fitted = phases.train(self._new_model(), train, tuning, settings, job)
            return expit(predict(fitted.load(), self.samples["test"], config.trainer))

    def _new_model(self) -> Any:
        plugin = plugin_class(self.weights.card["plugin"])
        config = self.weights.config
        if self.pretrained and not self.weights.learnt_outcomes:
            # The visit pool of model format 1 has had more than k labels of this outcome.
            config = replace(config, **plugin.next_token_only)
        return plugin(config, self.weights.vocabulary)

    def _frozen_model(self) -> Any:
        model = self._new_model()
        if not isinstance(model, Pretrainable):
            return self.weights.load()
        model.load_with_zero_head(self.weights.path)  # only the head's input is wanted
        return model
