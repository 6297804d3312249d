"""Predictions reduced to the sums that the metrics need, so that a bootstrap resample is one sparse product."""

import numpy as np
from scipy import sparse
from scipy.special import logit

from catchfm.metrics import formulas
from catchfm.metrics.formulas import Confusion, Values, ratio
from catchfm.metrics.logistic import fit_logistic

_CALIBRATION_BINS = 128


class Tally:
    """One model's predictions, sorted once. `patients` numbers each row's patient from 0; by default rows stand alone.

    `flagged` overrides `risk >= threshold`. A `brief` tally leaves out the slower metrics of calibration.
    """

    def __init__(
        self,
        risk: np.ndarray,
        labels: np.ndarray,
        threshold: float,
        patients: np.ndarray | None = None,
        *,
        specificity: float = 0.99,
        prevalence: float | None = None,
        flagged: np.ndarray | None = None,
        brief: bool = False,
    ) -> None:
        self.threshold, self.specificity, self.prevalence, self.brief = threshold, specificity, prevalence, brief
        self._patients = np.arange(len(risk)) if patients is None else patients
        self.size = int(self._patients.max(initial=-1)) + 1
        risk, labels = risk.astype(np.float64), labels.astype(bool)
        steps, count = _steps(risk, labels)
        sums = {
            "steps": self._by_patient(2 * steps + labels, 2 * count),
            "flagged": self._by_patient(labels, 2, risk >= threshold if flagged is None else flagged),
            "risk": self._by_patient(np.zeros_like(steps), 1, risk),
        }
        if not brief:
            bins, self._bin_log_odds, self._bin_labels = _calibration_bins(risk, labels)
            sums |= {
                "half": self._by_patient(labels, 2, risk >= 0.5),
                "bins": self._by_patient(bins, len(self._bin_labels)),
                "squared_error": self._by_patient(np.zeros_like(steps), 1, (risk - labels) ** 2),
            }
        # One matrix, so that the weights are read once.
        self._sums = sparse.vstack(list(sums.values()), format="csc")
        self._names, self._ends = list(sums), np.cumsum([matrix.shape[0] for matrix in sums.values()])

    def values(self) -> dict[str, float]:
        """The point estimates."""
        return {name: float(value[0]) for name, value in self.weighted(np.ones((self.size, 1))).items()}

    def confusion(self) -> Confusion:
        sums = self._summed(np.ones(self.size))
        return _confusion(sums["steps"], sums["flagged"])

    def weighted(self, weights: np.ndarray) -> Values:
        """Every metric under each column of `weights` (patients x resamples)."""
        sums = self._summed(weights)
        counts = _confusion(sums["steps"], sums["flagged"])
        values = formulas.ranking(sums["steps"][1::2], sums["steps"][::2], self.specificity)
        values |= formulas.screening(counts)
        values["observed_to_expected"] = ratio(counts.found + counts.missed, sums["risk"][0])
        if self.brief:
            return values
        if self.prevalence is not None:
            values |= formulas.at_prevalence(values["sensitivity"], values["specificity"], self.prevalence)
        at_half = formulas.classification(_confusion(sums["steps"], sums["half"]))
        log_odds, labels, bins = self._bin_log_odds, self._bin_labels, sums["bins"].T
        # Constant or perfectly separated risks have no slope.
        has_slope = (np.abs(values["auroc"] - 0.5) < 0.5 - 1e-12) & (len(np.unique(log_odds.round(9))) > 1)
        return {
            **values,
            **formulas.classification(counts),
            **{f"{name}_at_half": value for name, value in at_half.items()},
            "net_benefit": formulas.net_benefit(counts, self.threshold),
            "brier": ratio(sums["squared_error"][0], sum(counts)),
            "calibration_slope": fit_logistic(log_odds, labels, bins * has_slope[:, None])[:, 1],
            "calibration_intercept": fit_logistic(np.empty((len(labels), 0)), labels, bins, offset=log_odds)[:, 0],
        }

    def _summed(self, weights: np.ndarray) -> Values:
        return dict(zip(self._names, np.split(self._sums @ weights[: self.size], self._ends[:-1]), strict=True))

    def _by_patient(self, cells: np.ndarray, count: int, amounts: np.ndarray | None = None) -> sparse.csc_array:
        """The sum of the rows' amounts, for each cell and patient."""
        amounts = np.ones(len(cells)) if amounts is None else amounts.astype(np.float64)
        kept = amounts != 0
        where = cells[kept].astype(np.int32), self._patients[kept].astype(np.int32)
        return sparse.csc_array((amounts[kept], where), shape=(count, self.size))


def _steps(risk: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, int]:
    """Number the rows down the list. Each case's risk is a step, and so is each run of controls between two."""
    levels = np.unique(-risk[labels])
    above = np.searchsorted(levels, -risk)
    return 2 * above + (np.append(levels, np.inf)[above] == -risk), 2 * len(levels) + 1


def _calibration_bins(risk: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's bin, and each bin's mean log-odds and label. A line fitted to them is the rows' to about 0.1%."""
    log_odds = logit(np.clip(risk, 1e-15, 1 - 1e-15))
    if not len(risk):
        return np.zeros(0, int), np.zeros(1), np.zeros(1, bool)
    # Quantiles keep the bins narrow when a few outliers stretch the range.
    edges = np.union1d(
        np.linspace(log_odds.min(), log_odds.max(), _CALIBRATION_BINS),
        np.quantile(log_odds, np.linspace(0, 1, _CALIBRATION_BINS // 4)),
    )
    used, bins = np.unique(2 * np.searchsorted(edges, log_odds) + labels, return_inverse=True)
    return bins, np.bincount(bins, log_odds) / np.bincount(bins), used % 2 == 1


def _confusion(steps: np.ndarray, flagged: np.ndarray) -> Confusion:
    cases, controls = steps[1::2].sum(axis=0), steps[::2].sum(axis=0)
    return Confusion(flagged[1], cases - flagged[1], flagged[0], controls - flagged[0])
