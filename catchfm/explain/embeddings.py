"""A vector for each patient: what the model's prediction layer reads."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor, nn
from torch.func import functional_call

from catchfm.base import storage
from catchfm.base.progress import progress
from catchfm.data.samples import Histories, Samples
from catchfm.errors import UserError
from catchfm.explain.people import People
from catchfm.training.combination import Combination
from catchfm.training.gradient import GradientPlugin
from catchfm.training.plugin import Plugin

_COLUMNS = ("prediction_time", "last_day", "split", "boolean_value")


class Embedder:
    """The gradient of a sample's log-odds by the prediction layer's weights.

    That is the layer's input wherever it is applied once, as to an EOS state, and the pooled inputs wherever its
    outputs are pooled. The plugin's `head` names that layer. A combination has the embedding of its first network.
    """

    def __init__(self, model: Plugin) -> None:
        if isinstance(model, Combination):
            model = next((member for _, member in model.members if isinstance(member, GradientPlugin)), model)
        head = model.head(model.network) if isinstance(model, GradientPlugin) else None
        if not isinstance(model, GradientPlugin) or head is None:
            raise UserError("This model has no patient embedding. Use a run of a neural network.")
        self._model = model.eval()
        self._view = model.view()
        self._head = head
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
        head_inputs: list[Tensor] = []
        head_outputs: list[Tensor] = []

        def capture(_: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
            head_inputs.append(inputs[0].detach())
            head_outputs.append(output.detach().requires_grad_())
            return head_outputs[-1]

        network = self._model.network
        frozen = {name: weight.detach() for name, weight in network.named_parameters()}
        with self._head.register_forward_hook(capture), torch.enable_grad():
            log_odds = functional_call(network, frozen, (self._model.on_device(self._view(histories)),))
        if not head_outputs:
            raise UserError("This model has no patient embedding, as its network never calls its prediction layer.")

        def gradients(sample_weights: Tensor) -> Tensor:
            """(rows, outputs), where a row is one use of the layer: on a sample, a token or a visit."""
            return _rows(torch.autograd.grad(log_odds, head_outputs, sample_weights, retain_graph=True))

        # Each row belongs to one sample, so weighting sample n by n multiplies that row's gradient by n.
        count = len(log_odds)
        plain = gradients(torch.ones_like(log_odds))
        numbered = gradients(torch.arange(1, count + 1).to(log_odds))
        ratio = (numbered.double() * plain).sum(1) / plain.double().square().sum(1)
        sample_of_row = (ratio.nan_to_num(1).round().long() - 1).clamp(0, count - 1)

        inputs = _rows(head_inputs).float()  # (rows, width)
        zeros = inputs.new_zeros(count, inputs.shape[1])
        by_output = [zeros.index_add(0, sample_of_row, inputs * weights[:, None]) for weights in plain.T]
        return torch.cat(by_output, 1), log_odds.detach()  # (samples, outputs * width) and (samples,)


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
    first_part = next(parts)
    with (
        storage.atomic(file) as partial,
        partial.open("wb") as handle,
        pq.ParquetWriter(handle, first_part.schema) as writer,
    ):
        writer.write_table(first_part)
        for table in parts:
            writer.write_table(table)
