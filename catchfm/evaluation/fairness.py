"""Each subgroup's calibration and sensitivity, and how far they are from everyone's.

A short list finds so few cases that a subgroup's share of them is usually suppressed. So sensitivity is also given on a
wide list, which finds half of the tuning cases: it divides a subgroup's cases into the two largest counts that it can.
"""

from typing import Any

import numpy as np

from catchfm.evaluation.calibration import labels_of, weights_of
from catchfm.evaluation.config import EvaluationConfig
from catchfm.evaluation.evidence import Evidence, Risks
from catchfm.evaluation.intervals import Bootstrap, number_patients
from catchfm.evaluation.subgroups import Subgroup, subgroups
from catchfm.metrics.tally import MetricTally

_FEW_CASES = 10
_FROM_FLAGS = ("sensitivity", "specificity", "ppv")


class Fairness:
    """`tallies` are resampled together with the model's own, so that the gaps are paired."""

    def __init__(self, evidence: Evidence, model: Risks, config: EvaluationConfig) -> None:
        rows = evidence.held_out
        self._labels = labels_of(rows)
        patients = number_patients(rows["subject_id"].to_numpy())
        weights = weights_of(rows)
        risks = evidence.calibration.risk(evidence.tuning)[labels_of(evidence.tuning)]
        self._wide_threshold = float(np.median(risks)) if len(risks) else model.threshold
        wide = model.risk >= self._wide_threshold
        self._wide_share = float(wide.mean())
        by_year = not evidence.source.get("shifted_dates")
        self._groups = list(
            subgroups(rows, patients, model.flagged, wide, config.min_count, by_year=by_year, people=evidence.people)
        )

        def tally(inside: np.ndarray, threshold: float) -> MetricTally:
            chosen = model.risk[inside], self._labels[inside], threshold, patients[inside]
            return MetricTally(*chosen, weights=weights[inside], brief=True)

        self.tallies = {"wide": tally(self._labels, self._wide_threshold)}
        for index, group in enumerate(self._groups):
            if group.rows is not None:
                self.tallies[f"group {index}"] = tally(group.rows, model.threshold)
                self.tallies[f"wide {index}"] = tally(group.rows & self._labels, self._wide_threshold)

    def figures(self, resampled: dict[str, Bootstrap]) -> dict[str, Any]:
        """`resampled` has the tallies' keys, and the model's own as `held_out`."""
        wide = {"flagged_share": self._wide_share, "sensitivity": resampled["wide"].estimates()["sensitivity"]}
        return {
            "subgroups": [self._describe(group, index, resampled) for index, group in enumerate(self._groups)],
            "wide_list": wide,
        }

    def _describe(self, group: Subgroup, index: int, resampled: dict[str, Bootstrap]) -> dict[str, Any]:
        named = {"by": group.by, "name": group.name, "hidden": group.rows is None, "flags_hidden": group.flags_hidden}
        if group.rows is None:
            return named
        own = resampled[f"group {index}"]
        estimates = own.estimates()
        gaps = own.minus(resampled["held_out"])
        shown = ("auroc", "observed_to_expected", *(() if group.flags_hidden else _FROM_FLAGS))
        figures: dict[str, Any] = {name: estimates[name] for name in shown}
        if not group.wide_hidden:
            wide = resampled[f"wide {index}"]
            figures["wide_sensitivity"] = wide.estimates()["sensitivity"]
            gaps["wide_sensitivity"] = wide.minus(resampled["wide"])["sensitivity"]
        cases = int(self._labels[group.rows].sum())
        # Resamples of a few cases would make a gap look certain.
        bounds = {"low": None, "high": None} if cases < _FEW_CASES else {}
        figures["gaps"] = {name: gaps[name] | bounds for name in figures}
        return named | {"rows": int(group.rows.sum()), "cases": cases} | figures
