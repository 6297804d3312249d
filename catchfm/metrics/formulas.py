"""The metrics, from counts of rows. An array's last axis runs over weightings of the rows, and NaN means undefined."""

from typing import NamedTuple

import numpy as np

TOP_SHARE = 0.001
_NO_WEIGHT = 1e-12
Values = dict[str, np.ndarray]


class Confusion(NamedTuple):
    tp: np.ndarray
    fn: np.ndarray
    fp: np.ndarray
    tn: np.ndarray

    def proportions(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """The successes and failures behind each metric that is a plain share of rows."""
        return {
            "sensitivity": (self.tp, self.fn),
            "specificity": (self.tn, self.fp),
            "ppv": (self.tp, self.fp),
            "npv": (self.tn, self.fn),
            "prevalence": (self.tp + self.fn, self.fp + self.tn),
            "flagged_share": (self.tp + self.fp, self.fn + self.tn),
        }


def ratio(numerator: np.ndarray | float, denominator: np.ndarray | float) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.divide(numerator, denominator)


def threshold_at(risk: np.ndarray, labels: np.ndarray, specificity: float, weights: np.ndarray | None = None) -> float:
    """The cut for `risk >= threshold` that flags the most rows at no less than that specificity.

    It is a float32 halfway between two risks, so that flags survive rounding and it is nobody's own score.
    """
    negatives, below = _cumulative(risk, ~labels, weights)
    if not len(negatives):
        return float("nan")
    last_cleared = float(negatives[np.searchsorted(below[1:], specificity * below[-1] - 1e-9)])
    higher = risk[risk > last_cleared]
    halfway = (last_cleared + (float(higher.min()) if len(higher) else 1.002 * last_cleared)) / 2
    rounded = np.float32(halfway)
    return float(rounded if float(rounded) > last_cleared else np.nextafter(rounded, np.float32(2)))


def confusion_at(
    risk: np.ndarray, labels: np.ndarray, thresholds: np.ndarray, weights: np.ndarray | None = None
) -> Confusion:
    cases, cases_below = _cumulative(risk, labels, weights)
    controls, controls_below = _cumulative(risk, ~labels, weights)
    fn = cases_below[np.searchsorted(cases, thresholds)]
    tn = controls_below[np.searchsorted(controls, thresholds)]
    return Confusion(cases_below[-1] - fn, fn, controls_below[-1] - tn, tn)


def screening_at(risk: np.ndarray, labels: np.ndarray, thresholds: np.ndarray, weights: np.ndarray) -> Values:
    """What flagging does at each threshold. A row is flagged whether or not its label is known."""
    flagged = len(risk) - np.searchsorted(np.sort(risk), thresholds)
    return screening(confusion_at(risk, labels, thresholds, weights)) | {"flagged_share": flagged / len(risk)}


def _cumulative(risk: np.ndarray, chosen: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The chosen rows' risks in rising order, and the weight that lies before each of them and before the end."""
    weights = np.ones(len(risk)) if weights is None else weights
    rows = np.flatnonzero(chosen & (weights > 0))
    rows = rows[np.argsort(risk[rows])]
    return risk[rows], np.append(0.0, np.cumsum(weights[rows], dtype=np.float64))


def screening(counts: Confusion) -> Values:
    """What flagging does. Relative risk is precision over prevalence, as in CATCH-FM's Appendix F."""
    shares = {name: ratio(yes, yes + no) for name, (yes, no) in counts.proportions().items()}
    return shares | {
        "relative_risk": ratio(shares["ppv"], shares["prevalence"]),
        "number_needed_to_screen": ratio(1.0, shares["ppv"]),
    }


def classification(counts: Confusion) -> Values:
    """LUMIC's macro averages. As in its Table 2, a class that is never predicted adds a precision of 0."""
    shares = screening(counts)
    errors = counts.fn + counts.fp
    recall = (shares["sensitivity"] + shares["specificity"]) / 2
    precision = (np.nan_to_num(shares["ppv"]) + np.nan_to_num(shares["npv"])) / 2
    f1 = ratio(counts.tp, 2 * counts.tp + errors) + ratio(counts.tn, 2 * counts.tn + errors)
    return {
        "accuracy": 1 - ratio(errors, sum(counts)),
        "macro_precision": np.where(np.isnan(recall), np.nan, precision),
        "macro_recall": recall,
        "macro_f1": np.where(np.isnan(recall), np.nan, f1),
    }


def at_prevalence(sensitivity: np.ndarray, specificity: np.ndarray, prevalence: float) -> Values:
    """Predictive values in another population (CATCH-FM's Appendix D)."""
    cases, controls = prevalence, 1 - prevalence
    shares = screening(
        Confusion(sensitivity * cases, (1 - sensitivity) * cases, (1 - specificity) * controls, specificity * controls)
    )
    return {"ppv_at_prevalence": shares["ppv"], "npv_at_prevalence": shares["npv"]}


def net_benefit(counts: Confusion, threshold: np.ndarray | float) -> np.ndarray:
    """Cases found per row, less false alarms weighted by the threshold's odds (Vickers and Elkin's decision curve)."""
    return ratio(counts.tp - counts.fp * ratio(threshold, 1 - threshold), sum(counts))


def ranking(cases: np.ndarray, tied: np.ndarray, between: np.ndarray, specificity: float) -> Values:
    """Metrics of the order alone, from the rows at each risk that a case has, highest first.

    `tied` counts the controls at that risk, and `between` those just above it, then those below the last.
    For cases at 0.9, 0.5 and 0.5, and controls at 0.7, 0.5, 0.2 and 0.1, each array has one column:

        cases = [1, 2]    tied = [0, 1]    between = [0, 1, 2]

    So flagging down to 0.9, then to 0.5, gives tp = [1, 3] and fp = [0, 2].
    """
    tp = cases.cumsum(axis=0)
    fp = (tied + between[:-1]).cumsum(axis=0)
    all_cases = cases.sum(axis=0)
    all_controls = tied.sum(axis=0) + between.sum(axis=0)
    flagged = tp + fp
    rows = all_cases + all_controls

    def among_cases(values: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->j", cases[: len(values)], values)

    outranking = among_cases(fp) - among_cases(tied) / 2
    affordable = fp <= (1 - specificity) * all_controls + 1e-9
    top = np.floor(TOP_SHARE * rows + 1e-9)
    # A tie across the edge of the top is shared out evenly.
    near = slice(np.count_nonzero((flagged < top).any(axis=1)) + 1)
    level = cases[near] + tied[near]
    tp_in_top = among_cases(np.clip((top - flagged[near] + level) / np.maximum(level, _NO_WEIGHT), 0, 1))
    defined = np.where((all_cases > 0) & (all_controls > 0), 1.0, np.nan)
    return {
        "auroc": ratio(all_cases * all_controls - outranking, all_cases * all_controls),
        "auprc": defined * ratio(among_cases(tp / np.maximum(flagged, _NO_WEIGHT)), all_cases),
        "sensitivity_at_specificity": defined * ratio(among_cases(affordable), all_cases),
        "relative_risk_top": ratio(ratio(tp_in_top, top), ratio(all_cases, rows)),
    }
