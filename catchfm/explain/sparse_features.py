"""Sparse features of patient embeddings: how many the screening result needs, and what the leading ones stand for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch

from catchfm.base.progress import progress
from catchfm.data.samples import Histories
from catchfm.data.views.descriptions import described
from catchfm.data.vocabulary import UNKNOWN, Vocabulary
from catchfm.errors import UserError, require_at_least
from catchfm.explain.autoencoder import SparseAutoencoder
from catchfm.explain.charts import sparsity_charts
from catchfm.explain.embeddings import Embedder, embedded_batches
from catchfm.explain.neuron_graph import neuron_graph
from catchfm.explain.people import ExplainedRun, People
from catchfm.metrics.tally import MetricTally
from catchfm.report.pages import write_page
from catchfm.report.tables import write_csv
from catchfm.runs.screener import with_log_odds

_EXAMPLES = 10
_MAX_SUBSTITUTES = 4096
_FEATURES = pa.schema(
    {
        "feature": pa.int64(),
        "active_in_cases": pa.float64(),
        "active_in_others": pa.float64(),
        "effect": pa.float64(),
        "days": pa.int64(),
        "code": pa.string(),
        "description": pa.string(),
        "saliency": pa.float64(),
        "substitutes": pa.string(),
    }
)


@dataclass(frozen=True)
class SparseSettings:
    k: int = 16  # active features in the autoencoder that is explained
    features: int = 256
    steps: int = 600
    rows: int = 5000  # the most of each split to embed
    explained: int = 8
    sweep: Sequence[int] = (1, 2, 4, 8, 16, 32, 64)

    def __post_init__(self) -> None:
        require_at_least(self, 1, "k", "features", "steps", "explained")
        require_at_least(self, 2, "rows")
        if self.k > self.features:
            raise UserError(f"k cannot be more than the {self.features} features.")


@dataclass(frozen=True)
class EmbeddedPeople:
    people: People
    vectors: np.ndarray
    log_odds: np.ndarray

    @classmethod
    def of(cls, people: People, embedder: Embedder, most: int) -> Self:
        """Cases come first, up to half of the rows, and the rest are drawn at random."""
        rng = np.random.default_rng(0)
        labels = people.samples.labels
        cases = rng.permutation(np.flatnonzero(labels))[: most // 2]
        others = rng.permutation(np.flatnonzero(~labels))[: most - len(cases)]
        people = people[np.sort(np.r_[cases, others])]
        batches = [embedder.with_log_odds(histories) for histories in embedded_batches(people.samples)]
        vectors, log_odds = zip(*batches, strict=True)
        return cls(people, np.concatenate(vectors), np.concatenate(log_odds))


def write_sparse_features(run: ExplainedRun, out: Path, settings: SparseSettings) -> tuple[pa.Table, pa.Table]:
    """Write sparsity.csv, sparse_features.csv and sparse_features.html, and return the two tables."""
    embedder = Embedder(run.model)
    train, held_out = (
        EmbeddedPeople.of(run.of_split(split), embedder, settings.rows) for split in ("train", "held_out")
    )
    counts = sorted({k for k in (*settings.sweep, settings.k) if k <= settings.features})
    autoencoders = {}
    with progress("Fitting autoencoders", len(counts)) as advance:
        for k in counts:
            autoencoders[k] = SparseAutoencoder.fit(train.vectors, settings.features, k, settings.steps)
            advance(1)
    sweep = pa.Table.from_pylist(
        [_measure(run, autoencoder, embedder, train, held_out) for autoencoder in autoencoders.values()]
    )
    features = _describe(run, autoencoders[settings.k], embedder, train, settings.explained)
    write_csv(out / "sparsity.csv", sweep)
    write_csv(out / "sparse_features.csv", features)
    write_page(
        out / "sparse_features.html",
        "sparse_features.html",
        **run.context(held_out.people),
        settings=settings,
        width=len(embedder.readout),
        rows={"train": len(train.people), "held_out": len(held_out.people)},
        cases=held_out.people.samples.labels.sum(),
        specificity=run.screener.specificity,
        sweep=sweep.to_pylist(),
        charts=sparsity_charts(sweep),
        features=features.to_pylist(),
        min_count=run.min_count,
    )
    return sweep, features


def _measure(
    run: ExplainedRun,
    autoencoder: SparseAutoencoder,
    embedder: Embedder,
    train: EmbeddedPeople,
    held_out: EmbeddedPeople,
) -> dict[str, float]:
    def sensitivity(log_odds: np.ndarray) -> float:
        risk = run.screener.calibration.risk(with_log_odds(held_out.people.rows, log_odds))
        samples = held_out.people.samples
        specificity = run.screener.specificity
        tally = MetricTally(risk, samples.labels, 1.0, weights=samples.weights, specificity=specificity, brief=True)
        return tally.values()["sensitivity_at_specificity"]

    error = autoencoder(torch.from_numpy(held_out.vectors)).numpy() - held_out.vectors
    return {
        "k": autoencoder.k,
        "mean_squared_error": float(np.square(error).mean()),
        "unexplained_variance": float(np.square(error).mean() / max(held_out.vectors.var(0).mean(), 1e-30)),
        "dead_share": float((autoencoder.encode(torch.from_numpy(train.vectors)) == 0).all(0).double().mean()),
        "sensitivity": sensitivity(held_out.log_odds + error @ embedder.readout),
        "model_sensitivity": sensitivity(held_out.log_odds),
    }


def _describe(
    run: ExplainedRun, autoencoder: SparseAutoencoder, embedder: Embedder, train: EmbeddedPeople, count: int
) -> pa.Table:
    """A row for each code of the features that are more active in cases, and add most to their log-odds."""
    vocabulary = run.model.vocabulary
    samples = train.people.samples
    active = autoencoder.encode(torch.from_numpy(train.vectors)).numpy()
    cases = active[samples.labels]
    others = active[~samples.labels]
    excess = cases.mean(0) - others.mean(0)
    effect = excess * autoencoder.scale * (autoencoder.decoder.numpy() @ embedder.readout)
    leading = [feature for feature in np.argsort(-effect).tolist() if excess[feature] > 0][:count]
    shown = _patients_with_each_code(train.people, len(vocabulary)) >= max(run.min_count, 1)
    shown[UNKNOWN] = False
    similar = _similar_codes(embedder, vocabulary, shown)
    rows = list[dict[str, Any]]()
    codes = vocabulary.codes
    texts = described(vocabulary)["description"].to_pylist()
    with progress("Explaining features", len(leading)) as advance:
        for feature in leading:
            strongest = np.argsort(-active[:, feature])[: np.count_nonzero(active[:, feature])]
            examples = samples.cut(train.people.once_each(strongest)[:_EXAMPLES])
            graph = neuron_graph(_pre_activation(autoencoder, embedder, feature), examples, shown, similar)
            facts: dict[str, Any] = {
                "feature": feature,
                "active_in_cases": (cases[:, feature] > 0).mean(),
                "active_in_others": (others[:, feature] > 0).mean(),
                "effect": effect[feature],
            }
            nodes = [
                {
                    "days": graph.days,
                    "code": codes[node.code],
                    "description": texts[node.code],
                    "saliency": node.saliency,
                    "substitutes": "; ".join(texts[other] or codes[other] for other in node.substitutes),
                }
                for node in graph.nodes
            ]
            if nodes:
                rows += [facts | node for node in nodes]
            else:
                rows.append(facts)
            advance(1)
    return pa.Table.from_pylist(rows, _FEATURES)


def _pre_activation(
    autoencoder: SparseAutoencoder, embedder: Embedder, feature: int
) -> Callable[[Histories], np.ndarray]:
    return lambda histories: autoencoder.pre_activations(torch.from_numpy(embedder(histories)))[:, feature].numpy()


def _patients_with_each_code(people: People, size: int) -> np.ndarray:
    """Counted in each patient's last sample."""
    last_first = np.arange(len(people))[::-1]
    samples = people.samples[np.sort(people.once_each(last_first))]
    held = (np.unique(histories.sample * size + histories.codes) % size for histories in samples.batches())
    return np.sum([np.bincount(codes, minlength=size) for codes in held], axis=0)


def _similar_codes(embedder: Embedder, vocabulary: Vocabulary, shown: np.ndarray) -> Callable[[int], np.ndarray]:
    """Ranks the frequent codes of a code's modality by the cosine between their embeddings, each as a lone event."""

    def alone(codes: np.ndarray) -> np.ndarray:
        return embedder(Histories.made_up(codes[:, None], np.array([0]), age=60.0, sex=0))

    pool = np.r_[UNKNOWN, np.flatnonzero(shown)[:_MAX_SUBSTITUTES]]
    vectors = alone(pool)
    centre = vectors.mean(0)
    directions = torch.nn.functional.normalize(torch.from_numpy(vectors - centre)).numpy()

    def similar(code: int) -> np.ndarray:
        nearest = pool[np.argsort(-directions @ (alone(np.array([code]))[0] - centre))]
        return nearest[(nearest != code) & (vocabulary.modalities[nearest] == vocabulary.modalities[code])]

    return similar
