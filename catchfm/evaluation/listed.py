"""The real list: everyone who was eligible on the test's days, whatever became of them.

Beside the `held_out` rows, which hold those who later left, it has the people who were diagnosed inside the gap.
"""

from typing import Any

import numpy as np

from catchfm.evaluation.calibration import labels_of, weights_of
from catchfm.evaluation.evidence import Evidence
from catchfm.evaluation.intervals import bootstrap, number_patients
from catchfm.evaluation.scores import joined
from catchfm.metrics.tally import MetricTally

PER = 100_000
PLACES = (100, 250, 500, 1000, 2500, 5000, 10_000, 20_000)  # of that many


def top_shares(scores: np.ndarray, places: float) -> np.ndarray:
    """Each row's share of a place on a list that long. The last are shared out evenly among those who tie for them."""
    if not places:
        return np.zeros(len(scores))
    lowest = np.sort(scores)[-int(np.ceil(places))]
    above = scores > lowest
    tied = scores == lowest
    return above + tied * (places - above.sum()) / tied.sum()


class RealList:
    def __init__(self, evidence: Evidence) -> None:
        rows = joined(evidence.held_out, evidence.in_gap)
        self._threshold = evidence.calibration.threshold
        self._risk = evidence.calibration.risk(rows)
        self._flagged = self._risk >= self._threshold
        self._weights = weights_of(rows)
        self._patients = number_patients(rows["subject_id"].to_numpy())
        self._in_gap = np.arange(len(rows)) >= len(evidence.held_out)
        self._cases = labels_of(rows) & ~self._in_gap

    def measure(self, resamples: int, seed: int) -> dict[str, Any]:
        """`listed` in metrics.json. Its shares count any diagnosis up to the window's end."""
        diagnosed = self._cases | self._in_gap
        tally = MetricTally(self._risk, diagnosed, self._threshold, self._patients, weights=self._weights, brief=True)
        estimates = bootstrap({0: tally}, resamples, seed)[0].estimates()
        censored = self._weights == 0
        flagged = self._flagged
        counted = {
            "flagged": flagged,
            "cases": self._cases,
            "found": self._cases & flagged,
            "in_gap": self._in_gap,
            "found_in_gap": self._in_gap & flagged,
            "false_alarms": flagged & ~diagnosed & ~censored,
            "censored": censored,
            "flagged_censored": censored & flagged,
        }
        return {
            "rows": len(flagged),
            "patients": tally.size,
            "flagged_patients": len(np.unique(self._patients[flagged])),
            **{name: int(rows.sum()) for name, rows in counted.items()},
            "estimated": self._estimated(flagged.astype(np.float64)),
            **{name: estimates[name] for name in ("flagged_share", "sensitivity", "ppv")},
        }

    def capacity(self) -> list[dict[str, float]]:
        """What the top of the list finds, for programmes of several sizes. Counts are per 100,000 eligible people."""
        scale = PER / len(self._risk)
        points = []
        for places in PLACES:
            if (taken := places / scale) < 1:
                continue
            estimated = self._estimated(top_shares(self._risk, taken))
            points.append({"places": places} | {name: scale * count for name, count in estimated.items()})
        return points

    def _estimated(self, flags: np.ndarray) -> dict[str, float]:
        """The counts had everyone been followed. `flags` is each row's share of a place on the list."""
        cases = self._weights * self._cases
        in_gap = self._weights * self._in_gap
        places = float(flags.sum())
        found = min(float(cases @ flags), places)
        found_in_gap = min(float(in_gap @ flags), places - found)
        return {
            "cases": float(cases.sum()),
            "found": found,
            "in_gap": float(in_gap.sum()),
            "found_in_gap": found_in_gap,
            "false_alarms": places - found - found_in_gap,
        }
