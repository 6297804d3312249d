"""A gradient model as a differentiable function, on a straight path from a history without codes to the real one."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from catchfm.data.samples import Histories
from catchfm.data.views.text import TextView
from catchfm.data.views.tokens import Tokens
from catchfm.data.vocabulary import Vocabulary
from catchfm.explain.columns import by_event
from catchfm.training.gradient import GradientPlugin

# A code ID carries its event's number in the bits above these, through the view and the network, to an embedding layer.
_ID_BITS = 40
_ID_MASK = (1 << _ID_BITS) - 1
_TYPICAL_SAMPLES = 128
_TYPICAL_EVENTS = 8


@dataclass(frozen=True)
class GradientPath:
    log_odds: Callable[[Tensor], Tensor]  # of each sample, at any point of the path
    start: Tensor
    end: Tensor
    by_event: Callable[[np.ndarray], np.ndarray]  # from contributions in the shape of a point
    by_sample: Callable[[np.ndarray], np.ndarray]
    sample: np.ndarray  # of each row of a point, in rising order

    def summed(self, points: Tensor) -> Tensor:
        """Captum wants a row for each example, which packed inputs lack. Samples are independent, so a sum will do."""
        return self.log_odds(points[0]).sum()[None]


class _TaggedText(TextView):
    """Passes an event's number on to each token of its description."""

    def to_text(self, codes: Tokens) -> Tokens:
        phrases = codes.ids & _ID_MASK
        text = super().to_text(codes._replace(ids=phrases))
        return text._replace(ids=text.ids + np.repeat(codes.ids - phrases, self.sizes[phrases]))

    def sizes_of(self, ids: np.ndarray) -> np.ndarray:
        return super().sizes_of(ids & _ID_MASK)


class ArrayPaths:
    """For a view that gives one array of counts. The path starts at the array of an empty history."""

    def __init__(self, model: GradientPlugin) -> None:
        self._model = model
        self._network = model.network
        self._view = model.view()

    def __call__(self, histories: Histories) -> GradientPath:
        start, end = (self._model.on_device(self._view(each)).float() for each in (histories.emptied(), histories))
        events = partial(by_event, self._view, histories)
        return GradientPath(
            self._network,
            start,
            end,
            events,
            lambda values: values.reshape(len(values), -1).sum(1),
            np.arange(len(end)),
        )


class EmbeddingPaths:
    """For a network that looks codes up. A point has a gate for each event: 1 is its own embedding, and 0 a blank.

    The blank is the mean embedding of the training events. Zero would not do, as LayerNorm undoes any scaling until
    the very end of the path.
    """

    def __init__(self, model: GradientPlugin, typical: Histories) -> None:
        self._model = model
        self._network = model.network
        self._view = model.view()
        if isinstance(self._view, TextView):
            settings = {field.name: getattr(self._view, field.name) for field in fields(self._view)}
            self._view = _TaggedText(**settings)
        self.blanks: dict[Tensor, Tensor] = {}

        def record_blank(table: Tensor, ids: Tensor, events: Tensor) -> Tensor:
            self.blanks[table] = table[ids[events > 0]].mean(0)
            return table[ids]

        with torch.no_grad(), _LookUps(record_blank):
            self._network(self._tagged(typical))
        self.blanks |= {table: torch.zeros_like(table[0]) for table in model.value_tables(self._network)}

    def __call__(self, histories: Histories) -> GradientPath:
        inputs = self._tagged(histories)
        count = len(histories.codes)

        def log_odds(gates: Tensor) -> Tensor:
            all_gates = torch.cat([gates.new_ones(1), gates])  # the first is for tokens that are not events

            def gated(table: Tensor, ids: Tensor, events: Tensor) -> Tensor:
                vector_axes = (1,) * (table.ndim - 1)
                share = all_gates[events].view(*ids.shape, *vector_axes)
                return torch.lerp(self.blanks[table], table.detach()[ids], share)

            with _LookUps(gated):
                return self._network(inputs) + 0 * all_gates.sum()  # a gradient is needed even if no event is read

        by_sample = partial(np.bincount, histories.sample, minlength=len(histories))
        end = torch.ones(count, device=self._model.device)
        return GradientPath(log_odds, torch.zeros_like(end), end, np.asarray, by_sample, histories.sample)

    def _tagged(self, histories: Histories) -> Any:
        tags = np.arange(1, len(histories.codes) + 1) << _ID_BITS
        tagged = replace(histories, codes=histories.codes + tags, results=histories.tokens + tags)
        return self._model.on_device(self._view(tagged))


class _LookUps(TorchFunctionMode):
    """Has `vectors(table, ids, events)` stand in for each look-up of tagged IDs. Event 0 is any other token."""

    def __init__(self, vectors: Callable[[Tensor, Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self._vectors = vectors

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is Tensor.__getitem__:
            table, index = args
        elif function is functional.embedding or function is functional.embedding_bag:
            index, table = args
        else:
            return function(*args, **kwargs)
        if not (isinstance(index, Tensor) and index.dtype == torch.int64 and (index > _ID_MASK).any()):
            return function(*args, **kwargs)

        ids = index & _ID_MASK
        if not table.is_floating_point():
            return table[ids] + (index - ids)  # one ID is turned into another, which keeps the tag
        found = self._vectors(table, ids, index >> _ID_BITS)
        if function is functional.embedding_bag:
            rows = torch.arange(ids.numel(), device=ids.device).view(ids.shape)
            return function(rows, found.flatten(0, -2), **kwargs | {"padding_idx": None})
        return found


def paths_of(model: GradientPlugin) -> ArrayPaths | EmbeddingPaths | None:
    """The kind of path that the plugin's `code_input` calls for."""
    if model.code_input == "counts":
        return ArrayPaths(model)
    if model.code_input == "embeddings":
        paths = EmbeddingPaths(model, _typical_histories(model.vocabulary))
        return paths if paths.blanks else None  # with demographics_only, no code is looked up
    if model.code_input is None:
        return _paths_by_trial(model)
    return None


def _paths_by_trial(model: GradientPlugin) -> ArrayPaths | EmbeddingPaths | None:
    """For a plugin that declares nothing: whichever kind of path ends at its own scores on a made-up batch."""
    typical = _typical_histories(model.vocabulary)
    if not any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in model.modules()):
        return ArrayPaths(model) if isinstance(model.view()(typical), np.ndarray) else None
    try:
        paths = EmbeddingPaths(model, typical)
        with torch.no_grad():
            path = paths(typical)
            log_odds = path.log_odds(path.end).cpu()
    except (LookupError, MemoryError, OverflowError, RuntimeError, ValueError):
        return None  # the view or the network does more with IDs than pass them on and look them up
    return paths if paths.blanks and np.allclose(log_odds, model.score(typical), 1e-3, 1e-3) else None


def _typical_histories(vocabulary: Vocabulary) -> Histories:
    """Short histories in which each code is as frequent as it was in training."""
    count = _TYPICAL_SAMPLES * _TYPICAL_EVENTS
    cumulative_counts = np.cumsum(vocabulary.table["count"].to_numpy())
    quantiles = (np.arange(count) + 0.5) / count
    codes = np.searchsorted(cumulative_counts, quantiles * cumulative_counts[-1])
    days_before = 30 * np.arange(_TYPICAL_EVENTS)[::-1]
    return Histories.made_up(codes.reshape(_TYPICAL_EVENTS, _TYPICAL_SAMPLES).T, days_before, age=60.0, sex=1)
