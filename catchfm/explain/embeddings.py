"""A vector for each patient: what the model's prediction layer reads."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor, nn
from torch.func import functional_call

from catchfm import storage
from catchfm.data.samples import Histories, Samples
from catchfm.errors import UserError
from catchfm.explain.people import People
from catchfm.progress import progress
from catchfm.training.gradient import GradientPlugin
from catchfm.training.plugin import Plugin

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
        self._model, self._view = model.eval(), model.view()
        self._head = layers[min(reversed(layers), key=lambda name: layers[name].out_features)]
        # The log-odds move by this times any change in the embedding.
        self.readout = self._head.weight.detach().flatten().cpu().numpy()

    def __call__(self, histories: Histories) -> np.ndarray:
        return self.with_log_odds(histories)[0]

    def with_log_odds(self, histories: Histories) -> tuple[np.ndarray, np.ndarray]:
        batches = [self._embed(batch) for _, batch in self._model.micro_batches(histories)]
        vectors, log_odds = (torch.cat(parts).cpu() for parts in zip(*batches, strict=True))
        return vectors.numpy(), log_odds.double().numpy()

    def _embed(self, histories: Histories) -> tuple[Tensor, Tensor]:
        """One forward pass, and two backward passes that stop at the prediction layer."""
        calls: list[tuple[Tensor, Tensor]] = []

        def note(_: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
            calls.append((inputs[0].detach(), output.detach().requires_grad_()))
            return calls[-1][1]

        network = self._model.network
        frozen = {name: weight.detach() for name, weight in network.named_parameters()}
        with self._head.register_forward_hook(note), torch.enable_grad():
            log_odds = functional_call(network, frozen, (self._model.on_device(self._view(histories)),))
        if not calls:
            raise UserError("This model has no patient embedding, as its network never calls its prediction layer.")
        outputs = [output for _, output in calls]
        numbers = torch.arange(1, len(log_odds) + 1).to(log_odds)
        plain, numbered = (
            _rows(torch.autograd.grad(log_odds, outputs, scale, retain_graph=True)) for scale in (numbers**0, numbers)
        )
        # Each row of the layer belongs to one sample, so the ratio of its two gradients is that sample's number.
        owner = ((numbered.double() * plain).sum(1) / plain.double().square().sum(1)).nan_to_num(1).round().long() - 1
        inputs = _rows([each for each, _ in calls]).float()
        empty = inputs.new_zeros(len(log_odds), inputs.shape[1])
        owner = owner.clamp(0, len(log_odds) - 1)
        vectors = [empty.index_add(0, owner, inputs * weights[:, None]) for weights in plain.T]
        return torch.cat(vectors, 1), log_odds.detach()


def _rows(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1, tensor.shape[-1]) for tensor in tensors])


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
