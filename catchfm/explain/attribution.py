"""Each event's contribution to a model's log-odds, and how far the contributions are from adding up."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from captum.attr import GradientShap, LayerDeepLiftShap
from lightning.pytorch.utilities.seed import isolate_rng
from scipy import sparse

from catchfm.data.patient_codes import PatientCodes
from catchfm.data.ragged import batches_of
from catchfm.data.samples import Histories, Samples
from catchfm.errors import UserError
from catchfm.explain.columns import by_event
from catchfm.explain.deletion import leave_one_out_effects, shapley_values
from catchfm.explain.integration import completeness_error, gauss_integral, refined_integral
from catchfm.explain.paths import ArrayPaths, GradientPath, paths_of
from catchfm.training.combination import Combination
from catchfm.training.gradient import GradientPlugin
from catchfm.training.plugin import Plugin

_QUICK_STEPS = 3
_DRAWS = 64
_ORDERS = 2


@dataclass(frozen=True)
class Attribution:
    """In log-odds. A sample's `events` and `remainder` add up to its `log_odds`, but for the error."""

    events: np.ndarray
    remainder: np.ndarray  # the base rate, age, sex, the timing of visits, and any effect of absent codes
    log_odds: np.ndarray
    error: np.ndarray  # the completeness error

    @classmethod
    def of(
        cls, histories: Histories, events: np.ndarray, total: np.ndarray, start: np.ndarray, end: np.ndarray
    ) -> "Attribution":
        """`total` is the sum of a method's contributions, which should be the change from `start` to `end`."""
        error = completeness_error(total, end - start)
        remainder = start + total - np.bincount(histories.sample, events, len(histories))
        return cls(events=events, remainder=remainder, log_odds=end, error=error)


class Explainer:
    """`method` is one of `methods`, the first of which is the default."""

    def __init__(self, model: Plugin, method: str | None = None) -> None:
        self.model: Any = model.eval()
        self._paths: Any = paths_of(model) if isinstance(model, GradientPlugin) else None
        members = model.members if isinstance(model, Combination) else []
        self._members = [(weight, Explainer(member)) for weight, member in members if weight]
        offered = {
            "by_members": bool(self._members),
            "tree_shap": hasattr(model, "contributions"),
            "integrated_gradients": self._paths is not None,
            "gradient_shap": self._paths is not None,
            "deep_lift_shap": isinstance(self._paths, ArrayPaths),
            "shapley_sampling": True,
        }
        self.methods = [name for name, possible in offered.items() if possible]
        self.method = method or self.methods[0]
        if self.method not in self.methods:
            raise UserError(f"This model has no method '{method}'. Choose from: {', '.join(self.methods)}.")

    def batches(self, samples: Samples) -> Iterator[tuple[np.ndarray, Histories]]:
        """Rows of `samples` and their histories, few enough at a time for a backward pass."""
        if not len(samples):
            return
        first = 0
        needs_gradients = any(explainer._paths is not None for _, explainer in self._members or [(1, self)])
        budget = 1 << 13 if needs_gradients and self.model.device.type == "cpu" else 1 << 17
        for histories in samples.batches():
            for rows in batches_of(histories.lengths, budget):
                for within, part in self.model.micro_batches(histories.take(rows), gradients=needs_gradients):
                    yield first + rows[within], part
            first += len(histories)

    def __call__(self, histories: Histories) -> Attribution:
        return getattr(self, f"_{self.method}")(histories)

    def ranking(self, histories: Histories) -> np.ndarray:
        """A cheap value for each event, which puts a history's codes in order but need not add up."""
        if self.method == "by_members":
            return np.sum([weight * explainer.ranking(histories) for weight, explainer in self._members], 0)
        if self.method == "integrated_gradients":
            path = self._paths(histories)
            return path.by_event(gauss_integral(path, _QUICK_STEPS))
        if self.method == "shapley_sampling":
            patient_codes = PatientCodes.of(histories)
            return patient_codes.share_among_events(leave_one_out_effects(self.score, histories, patient_codes))
        return self(histories).events

    def score(self, histories: Histories) -> np.ndarray:
        return self.model.score(histories)

    def _by_members(self, histories: Histories) -> Attribution:
        """Log-odds are a weighted sum of the members', and so are contributions. The error is the worst member's."""
        parts = [(weight, explainer(histories)) for weight, explainer in self._members]
        return Attribution(
            events=np.sum([weight * part.events for weight, part in parts], 0),
            remainder=np.sum([weight * part.remainder for weight, part in parts], 0) + self.model.features["bias"],
            log_odds=self.score(histories),
            error=np.max([part.error for _, part in parts], 0),
        )

    def _tree_shap(self, histories: Histories) -> Attribution:
        view = self.model.view()
        values = sparse.csr_array(self.model.contributions(view(histories)), dtype=np.float64)
        columns = values[:, :-1]
        bias = values[:, -1:].toarray().ravel()
        events = by_event(view, histories, columns)
        return Attribution.of(histories, events, columns.sum(1), bias, self.score(histories))

    def _shapley_sampling(self, histories: Histories) -> Attribution:
        patient_codes = PatientCodes.of(histories)
        values = shapley_values(self.score, histories, patient_codes, _ORDERS)
        total = np.bincount(patient_codes.sample, values, len(histories))
        start = self.score(histories.emptied())
        return Attribution.of(histories, patient_codes.share_among_events(values), total, start, self.score(histories))

    def _integrated_gradients(self, histories: Histories) -> Attribution:
        integral = partial(refined_integral, path_of=lambda rows: self._paths(histories.take(rows)))
        return self._along_path(histories, integral)

    def _gradient_shap(self, histories: Histories) -> Attribution:
        def draw(path: GradientPath, *_: np.ndarray) -> np.ndarray:
            shap = GradientShap(path.summed)
            with isolate_rng():
                np.random.seed(0)  # Captum draws from the global generator
                draws = [shap.attribute(path.end[None], path.start[None], n_samples=1) for _ in range(_DRAWS)]
            return torch.cat(draws).detach().double().mean(0).cpu().numpy()

        return self._along_path(histories, draw)

    def _deep_lift_shap(self, histories: Histories) -> Attribution:
        def lift(path: GradientPath, *_: np.ndarray) -> np.ndarray:
            # DeepLift is blind to functions that are not modules, such as a log of the counts, so it starts after them.
            network = self.model.network
            first = next(layer for layer in network.modules() if list(layer.parameters(recurse=False)))
            shap = LayerDeepLiftShap(network, first)
            values = [
                shap.attribute(end.clone().requires_grad_(), torch.cat([start, start]), attribute_to_layer_input=True)
                for start, end in zip(path.start.split(1), path.end.split(1), strict=True)
            ]
            return torch.cat(values).detach().double().reshape(path.end.shape).cpu().numpy()

        return self._along_path(histories, lift)

    def _along_path(self, histories: Histories, contributions: Callable[..., np.ndarray]) -> Attribution:
        """`contributions` takes the path, and the log-odds at its start and its end."""
        path = self._paths(histories)
        with torch.no_grad():
            start = path.log_odds(path.start).cpu().double().numpy()
        end = self.score(histories)
        values = contributions(path, start, end) if path.end.numel() else np.zeros(0)
        return Attribution.of(histories, path.by_event(values), path.by_sample(values), start, end)
