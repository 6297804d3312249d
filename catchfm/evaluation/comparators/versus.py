"""A model against a comparator: the cases that each finds when both fill the same number of places."""

from typing import Any

import numpy as np
import pyarrow as pa

from catchfm.evaluation.calibration import labels_of, weights_of
from catchfm.evaluation.comparators.loading import Scores
from catchfm.evaluation.intervals import Z_95, bootstrap, finite, number_patients
from catchfm.evaluation.listed import PER, PLACES, top_shares
from catchfm.evaluation.scores import joined
from catchfm.metrics.formulas import ratio
from catchfm.metrics.tally import MetricTally


class Versus:
    """The rows of the real list that the comparator scores. `threshold` is the risk at which net benefit is taken."""

    def __init__(self, held_out: pa.Table, in_gap: pa.Table, scores: Scores, threshold: float) -> None:
        self._comparator = scores
        self._threshold = threshold
        everyone = joined(held_out, in_gap)
        values = scores.of(everyone)
        self._scored = ~np.isnan(values)
        self._scores = values[self._scored]
        rows = everyone.filter(self._scored)
        self._patients = number_patients(rows["subject_id"].to_numpy())
        self._past_gap = np.flatnonzero(self._scored) < len(held_out)
        self._labels = labels_of(rows) & self._past_gap
        self._weights = weights_of(rows)
        self._counts = {
            "rows": len(rows),
            "cases": int(self._labels.sum()),
            "unscored_rows": len(everyone) - len(rows),
            "unscored_patients": len(everyone["subject_id"].filter(~self._scored).unique()),
            "unscored_cases": int(labels_of(held_out)[~self._scored[: len(held_out)]].sum()),
        }

    def measure(self, risk: np.ndarray, flagged: np.ndarray, resamples: int, seed: int) -> dict[str, Any]:
        """`versus.NAME`. The arrays are over held_out and then in_gap, and `flagged` sets the places for a score."""
        risk = risk[self._scored]
        is_yes_no = self._comparator.is_yes_no
        places = float(self._scores.sum() if is_yes_no else flagged[self._scored].sum())
        sizes = [size * len(risk) / PER for size in PLACES if not is_yes_no]
        return {
            "description": self._comparator.description,
            "yes_no": is_yes_no,
            "undated": self._comparator.is_undated,
            **self._counts,
            **self._found(risk, places),
            "capacity": [self._found(risk, size) for size in sizes if size >= 1],
            "net_benefit": self._net_benefit(risk >= self._threshold, top_shares(self._scores, places)),
            "auroc": self._auroc(risk, resamples, seed),
        }

    def _found(self, risk: np.ndarray, places: float) -> dict[str, Any]:
        scale = PER / len(risk)
        model = top_shares(risk, places)
        comparator = top_shares(self._scores, places)
        cases = scale * self._weights * self._labels
        sooner = scale * self._weights * ~self._past_gap
        return {
            "places": round(scale * places, 6),
            "found": {"model": float(cases @ model), "comparator": float(cases @ comparator), "of": float(cases.sum())},
            "found_in_gap": {"model": float(sooner @ model), "comparator": float(sooner @ comparator)},
            "more_found": self._paired(cases * (model - comparator), scale),
        }

    def _net_benefit(self, model: np.ndarray, comparator: np.ndarray) -> dict[str, Any]:
        weights = self._weights * self._past_gap
        scale = float(ratio(1.0, weights.sum())) if weights.any() else np.nan
        worth = scale * weights * np.where(self._labels, 1, -ratio(self._threshold, 1 - self._threshold))
        return {
            "model": finite(worth @ model),
            "comparator": finite(worth @ comparator),
            "difference": self._paired(worth * (model - comparator), scale),
        }

    def _paired(self, differences: np.ndarray, scale: float) -> dict[str, float | None]:
        """The sum of the rows' differences, with a normal interval over patients. One row is worth `scale`.

        As in Bonett and Price's interval for paired proportions, the variance counts one more case that only the model
        finds and one that only the comparator does. Resamples of three cases against none would look like a sure gain.
        """
        total = differences.sum()
        by_patient = np.bincount(self._patients, differences - total / len(differences))
        one_case = scale * (self._weights[self._labels].mean() if self._labels.any() else np.nan)
        margin = Z_95 * np.sqrt(by_patient @ by_patient + 2 * one_case**2)
        return {"value": finite(total), "low": finite(total - margin), "high": finite(total + margin)}

    def _auroc(self, risk: np.ndarray, resamples: int, seed: int) -> dict[str, Any]:
        weights = self._weights * self._past_gap
        ranks = np.unique(self._scores, return_inverse=True)[1]
        tallies = {
            name: MetricTally(values, self._labels, np.inf, self._patients, weights=weights, brief=True)
            for name, values in {"model": risk, "comparator": ranks}.items()
        }
        resampled = bootstrap(tallies, resamples, seed)
        difference = resampled["model"].minus(resampled["comparator"])["auroc"]
        return {name: each.estimates()["auroc"] for name, each in resampled.items()} | {"difference": difference}
