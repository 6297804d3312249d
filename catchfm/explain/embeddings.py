"""A vector for each patient: what the model's prediction layer reads."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import nn
from torch.func import functional_call
from torch.utils.data import default_convert

from catchfm import storage
from catchfm.data.samples import Histories, Samples
from catchfm.errors import UserError
from catchfm.explain.deletion import at_most
from catchfm.explain.people import People
from catchfm.progress import progress
from catchfm.training.gradient import GradientPlugin
from catchfm.training.plugin import Plugin

_SAMPLES_AT_ONCE = 16
_COLUMNS = ("prediction_time", "last_day", "split", "boolean_value")


class Embedder:
    """The gradient of a sample's log-odds by the prediction layer's weights.

    That is the layer's input wherever it is applied once, as to an EOS state, and the pooled inputs wherever its
    outputs are pooled. The prediction layer is the last of the linear layers with the fewest outputs.
    """

    def __init__(self, model: Plugin) -> None:
        named = model.network.named_modules() if isinstance(model, GradientPlugin) else ()
        layers = {name: layer for name, layer in named if isinstance(layer, nn.Linear)}
        if not isinstance(model, GradientPlugin) or not layers:
            raise UserError("This model has no patient embedding. Use a run of a neural network.")
        self._network, self._view = model.eval().network, model.view()
        self._batch_size = min(model.scoring_batch_size, _SAMPLES_AT_ONCE)
        self._head = f"{min(reversed(layers), key=lambda name: layers[name].out_features)}.weight"
        self._weights = {name: weight.detach() for name, weight in self._network.named_parameters()}
        # The log-odds move by this times any change in the embedding.
        self.readout = self._weights[self._head].flatten().numpy()
        self._weights[self._head].requires_grad_()

    def __call__(self, histories: Histories) -> np.ndarray:
        return self.with_log_odds(histories)[0]

    def with_log_odds(self, histories: Histories) -> tuple[np.ndarray, np.ndarray]:
        vectors, scores = [], []
        for part in at_most(self._batch_size, histories):
            log_odds = functional_call(self._network, self._weights, (default_convert(self._view(part)),))
            vectors += [torch.autograd.grad(one, self._weights[self._head], retain_graph=True)[0] for one in log_odds]
            scores.append(log_odds.detach())
        return torch.stack(vectors).flatten(1).numpy(), torch.cat(scores).double().numpy()


def embedded_batches(samples: Samples) -> Iterator[Histories]:
    """Every history, under a progress bar."""
    with progress("Embedding", len(samples)) as advance:
        for histories in samples.batches():
            yield histories
            advance(len(histories))


def write_embeddings(embed: Callable[[Histories], np.ndarray], people: People, file: Path) -> None:
    """A row for each sample, with the source's own ID. Only a batch of vectors is in memory at a time."""
    known = {name: people.rows[name] for name in _COLUMNS if name in people.rows.column_names}
    rows = pa.table({"subject_id": people.rows["source_id"], **known})

    def tables() -> Iterator[pa.Table]:
        first = 0
        for histories in embedded_batches(people.samples):
            vectors = embed(histories)
            column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
            yield rows.slice(first, len(vectors)).append_column("embedding", column)
            first += len(vectors)

    parts = tables()
    head = next(parts)
    with storage.atomic(file) as partial, partial.open("wb") as handle, pq.ParquetWriter(handle, head.schema) as writer:
        writer.write_table(head)
        for table in parts:
            writer.write_table(table)
