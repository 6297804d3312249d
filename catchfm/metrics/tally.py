"""Predictions reduced to the sums that the metrics need, so that a bootstrap resample is one sparse product."""

import numpy as np
from scipy import sparse
from scipy.special import logit

from catchfm.metrics import formulas
from catchfm.metrics.formulas import Confusion, Values, ratio
from catchfm.metrics.logistic import fit_logistic

_CALIBRATION_BINS = 128
_PATIENTS_IN_A_SUM = 128  # short sums of risks stay accurate in float32


class MetricTally:
    """One model's predictions, sorted once. `patients` numbers each row's patient from 0; by default rows stand alone.

    `flagged` overrides `risk >= threshold`. Net benefit is taken at the risk `net_benefit_at`, by default the
    threshold: models can be compared only at the same one. A `brief` tally leaves out the slower metrics.

    `weights` allow for censoring: a row stands for that many, and for none if its label is unknown. The share that
    is flagged needs no label, so it counts every row once.
    """

    def __init__(
        self,
        risk: np.ndarray,
        labels: np.ndarray,
        threshold: float,
        patients: np.ndarray | None = None,
        *,
        weights: np.ndarray | None = None,
        specificity: float = 0.99,
        prevalence: float | None = None,
        flagged: np.ndarray | None = None,
        net_benefit_at: float | None = None,
        brief: bool = False,
    ) -> None:
        self.specificity = specificity
        self.prevalence = prevalence
        self.brief = brief
        self._net_benefit_at = threshold if net_benefit_at is None else net_benefit_at
        self._patients = np.arange(len(risk)) if patients is None else patients
        self.rows = len(risk)
        self.size = int(self._patients.max(initial=-1)) + 1
        risk = risk.astype(np.float64)
        labels = labels.astype(bool)
        weights = np.ones(len(risk)) if weights is None else weights.astype(np.float64)
        flagged = risk >= threshold if flagged is None else flagged
        known = weights > 0
        tn, fp, fn, tp = np.bincount((2 * labels + flagged)[known], minlength=4).astype(np.float64)
        self._counted = Confusion(tp, fn, fp, tn)
        levels = np.unique(-risk[labels])
        level = np.searchsorted(levels, -risk)
        on_level = np.append(levels, np.inf)[level] == -risk
        blocks = self._patients // _PATIENTS_IN_A_SUM, self.size // _PATIENTS_IN_A_SUM + 1
        sums = {
            "cases": self._by_patient(level, len(levels), weights * labels),
            "tied": self._by_patient(level, len(levels), weights * (on_level & ~labels)),
            "between": self._by_patient(level, len(levels) + 1, weights * ~on_level),
            "flagged": self._by_patient(labels, 2, weights * flagged),
            "risk": self._by_patient(*blocks, weights * risk),
        }
        if (weights != 1).any():
            sums["rows_by_flag"] = self._by_patient(flagged, 2, np.ones(len(risk)))
        if not brief:
            bins, self._bin_log_odds, self._bin_labels = _calibration_bins(risk, labels)
            sums |= {
                "half": self._by_patient(labels, 2, weights * (risk >= 0.5)),
                "worthwhile": self._by_patient(labels, 2, weights * (risk >= self._net_benefit_at)),
                "bins": self._by_patient(bins, len(self._bin_labels), weights),
                "squared_error": self._by_patient(*blocks, weights * (risk - labels) ** 2),
            }
        # One matrix, so that the weights are read once.
        self._sums = sparse.vstack(list(sums.values()), format="csc")
        self._names = list(sums)
        self._ends = np.cumsum([matrix.shape[0] for matrix in sums.values()])

    def values(self) -> dict[str, float]:
        """The point estimates."""
        return {name: float(value[0]) for name, value in self.weighted(np.ones((self.size, 1))).items()}

    def confusion(self) -> Confusion:
        return _confusion(self._summed(np.ones(self.size)), "flagged")

    def counted(self) -> Confusion:
        """The rows that the weighted `confusion` rests on: those whose label is known, each counted once."""
        return self._counted

    def weighted(self, weights: np.ndarray) -> Values:
        """Every metric under each column of `weights` (patients x resamples)."""
        sums = self._summed(weights)
        counts = _confusion(sums, "flagged")
        values = formulas.ranking(sums["cases"], sums["tied"], sums["between"], self.specificity)
        values |= formulas.screening(counts)
        if "rows_by_flag" in sums:
            values["flagged_share"] = ratio(sums["rows_by_flag"][1], sums["rows_by_flag"].sum(axis=0))
        values["observed_to_expected"] = ratio(counts.tp + counts.fn, sums["risk"].sum(axis=0))
        if self.brief:
            return values
        if self.prevalence is not None:
            values |= formulas.at_prevalence(values["sensitivity"], values["specificity"], self.prevalence)
        at_half = formulas.classification(_confusion(sums, "half"))
        log_odds = self._bin_log_odds
        labels = self._bin_labels
        bins = sums["bins"].T
        # Constant or perfectly separated risks have no slope.
        has_slope = (np.abs(values["auroc"] - 0.5) < 0.5 - 1e-12) & (len(np.unique(log_odds.round(9))) > 1)
        return {
            **values,
            **formulas.classification(counts),
            **{f"{name}_at_half": value for name, value in at_half.items()},
            "net_benefit": formulas.net_benefit(_confusion(sums, "worthwhile"), self._net_benefit_at),
            "brier": ratio(sums["squared_error"].sum(axis=0), sum(counts)),
            "calibration_slope": fit_logistic(log_odds, labels, bins * has_slope[:, None])[:, 1],
            "calibration_intercept": fit_logistic(np.empty((len(labels), 0)), labels, bins, offset=log_odds)[:, 0],
        }

    def _summed(self, weights: np.ndarray) -> Values:
        """The product is taken in the weights' own precision."""
        entries = self._sums.data.astype(weights.dtype, copy=False), self._sums.indices, self._sums.indptr
        product = sparse.csc_array(entries, self._sums.shape) @ weights[: self.size]
        return dict(zip(self._names, np.split(product.astype(np.float64), self._ends[:-1]), strict=True))

    def _by_patient(self, cells: np.ndarray, count: int, amounts: np.ndarray) -> sparse.csc_array:
        """The sum of the rows' amounts, for each cell and patient."""
        kept = amounts != 0
        where = cells[kept].astype(np.int32), self._patients[kept].astype(np.int32)
        return sparse.csc_array((amounts[kept], where), shape=(count, self.size))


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


def _confusion(sums: Values, rule: str) -> Confusion:
    fp, tp = sums[rule]
    cases = sums["cases"].sum(axis=0)
    controls = sums["tied"].sum(axis=0) + sums["between"].sum(axis=0)
    return Confusion(tp=tp, fn=cases - tp, fp=fp, tn=controls - fp)
