"""A gradient model as a differentiable function, on a straight path from a history without codes to the real one."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import default_convert

from catchfm.data.samples import Histories
from catchfm.data.vocabulary import Vocabulary
from catchfm.explain.columns import by_event
from catchfm.explain.deletion import emptied
from catchfm.training.gradient import GradientPlugin

# A code ID carries its event's number in the bits above these, through the view and the network, to an embedding layer.
_ID_BITS = 40
_TYPICAL_SAMPLES, _TYPICAL_EVENTS = 128, 8


@dataclass(frozen=True)
class Path:
    log_odds: Callable[[Tensor], Tensor]  # of each sample, at any point of the path
    start: Tensor
    end: Tensor
    by_event: Callable[[np.ndarray], np.ndarray]  # from contributions in the shape of a point
    by_sample: Callable[[np.ndarray], np.ndarray]


class ArrayPaths:
    """For a view that gives one array of counts. The path starts at the array of an empty history."""

    def __init__(self, model: GradientPlugin) -> None:
        self._network, self._view = model.network, model.view()

    def __call__(self, histories: Histories) -> Path:
        start, end = (torch.tensor(self._view(each), dtype=torch.float32) for each in (emptied(histories), histories))
        events = partial(by_event, self._view, histories)
        return Path(self._network, start, end, events, lambda values: values.reshape(len(values), -1).sum(1))


class EmbeddingPaths:
    """For a network that looks codes up. A point has a gate for each event: 1 is its own embedding, and 0 a blank.

    The blank is the mean embedding of the training events. Zero would not do, as LayerNorm undoes any scaling until
    the very end of the path.
    """

    def __init__(self, model: GradientPlugin) -> None:
        self._network, self._view = model.network, model.view()
        self._layers = [layer for layer in model.modules() if isinstance(layer, nn.Embedding | nn.EmbeddingBag)]
        self._blanks: dict[nn.Module, Tensor] = {}

    def calibrate(self, typical: Histories) -> np.ndarray | None:
        """Find the blanks. Return the log-odds through open gates, or None if no event reaches an embedding layer."""

        def note(layer: Any, ids: Tensor, events: Tensor) -> Tensor:
            self._blanks[layer] = layer.weight[ids[events > 0]].mean(0)
            return layer.weight[ids]

        with torch.no_grad(), self._intercepting(note):
            log_odds = self._network(self._tagged(typical))
        return log_odds.numpy() if self._blanks else None

    def __call__(self, histories: Histories) -> Path:
        inputs, count = self._tagged(histories), len(histories.codes)

        def log_odds(gates: Tensor) -> Tensor:
            every = torch.cat([gates.new_ones(1), gates])

            def gated(layer: Any, ids: Tensor, events: Tensor) -> Tensor:
                return torch.lerp(self._blanks[layer], layer.weight.detach()[ids], every[events][..., None])

            with self._intercepting(gated):
                return self._network(inputs) + 0 * every.sum()  # a gradient is needed even if no event is read

        by_sample = partial(np.bincount, histories.sample, minlength=len(histories))
        return Path(log_odds, torch.zeros(count), torch.ones(count), np.asarray, by_sample)

    def _tagged(self, histories: Histories) -> Any:
        tags = np.arange(1, len(histories.codes) + 1) << _ID_BITS
        return default_convert(self._view(replace(histories, codes=histories.codes + tags)))

    @contextmanager
    def _intercepting(self, vectors: Callable[[Any, Tensor, Tensor], Tensor]) -> Iterator[None]:
        """Have `vectors(layer, ids, events)` stand in for each look-up of tagged IDs. Event 0 is any other token."""

        def forward(layer: Any, input: Tensor, *others: Any, **named: Any) -> Tensor:
            events, ids = input.long() >> _ID_BITS, input.long() & (1 << _ID_BITS) - 1
            if not events.any():
                return type(layer).forward(layer, input, *others, **named)
            found = vectors(layer, ids, events)
            return _bags(layer, found, *others, **named) if isinstance(layer, nn.EmbeddingBag) else found

        with ExitStack() as stack:
            for layer in self._layers:
                vars(layer)["forward"] = partial(forward, layer)
                stack.callback(vars(layer).pop, "forward")
            yield


def paths_of(model: GradientPlugin) -> ArrayPaths | EmbeddingPaths | None:
    """Whichever kind of path gives the model's own scores on a made-up batch."""
    typical = _typical_histories(model.vocabulary)
    if not any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in model.modules()):
        return ArrayPaths(model) if isinstance(model.view()(typical), np.ndarray) else None
    paths = EmbeddingPaths(model)
    try:
        log_odds = paths.calibrate(typical)
    except (IndexError, MemoryError, OverflowError, RuntimeError, ValueError):
        return None  # something other than an embedding layer uses the IDs as indices
    return paths if log_odds is not None and np.allclose(log_odds, model.score(typical), 1e-3, 1e-3) else None


def _bags(
    layer: nn.EmbeddingBag, vectors: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
) -> Tensor:
    rows = torch.arange(vectors[..., 0].numel()).view(vectors.shape[:-1])
    settings: dict[str, Any] = {"mode": layer.mode, "include_last_offset": layer.include_last_offset}
    return nn.functional.embedding_bag(
        rows, vectors.flatten(0, -2), offsets, per_sample_weights=per_sample_weights, **settings
    )


def _typical_histories(vocabulary: Vocabulary) -> Histories:
    """Short histories in which each code is as frequent as it was in training."""
    count, running = _TYPICAL_SAMPLES * _TYPICAL_EVENTS, np.cumsum(vocabulary.table["count"].to_numpy())
    codes = np.searchsorted(running, (np.arange(count) + 0.5) / count * running[-1])
    days = np.tile(30 * np.arange(_TYPICAL_EVENTS)[::-1], _TYPICAL_SAMPLES)
    facts = (np.full(_TYPICAL_SAMPLES, value) for value in (_TYPICAL_EVENTS, 60.0, 1))
    return Histories(codes.reshape(_TYPICAL_EVENTS, -1).T.ravel(), days, *facts)
