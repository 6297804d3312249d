"""Dunning's log-likelihood ratio, by which models choose their features from the training samples."""

from collections.abc import Sequence

import numpy as np
from scipy.special import xlogy

from catchfm.data.samples import Samples
from catchfm.data.views.counts import VALUE_OFFSET, CountView

# A value is tested by who has it this far above, or below, the median. It is a normal score.
_FAR = 0.5


def code_ratios(train: Samples, codes: int, windows_days: Sequence[float], *, results: bool = False) -> np.ndarray:
    """(windows, codes): the signed ratio of having each code in each window before the prediction time.

    With `results`, a code with its value is one as well.
    """
    weights = _relative(train.weights)
    have = np.zeros((len(windows_days), 2 * codes))  # the controls with each code, then the cases
    for rows, histories in train.stream():
        events = np.r_[histories.current_attributes, np.flatnonzero(~histories.is_attribute)]
        ids = histories.codes[events]
        if results:
            valued = events[histories.results[events] > 0]
            events = np.r_[events, valued]
            ids = np.r_[ids, histories.results[valued]]
        pairs = histories.sample[events] * codes + ids  # each event's (sample, code) as one number
        days_before = (histories.days_before * ~histories.is_attribute)[events]
        for counts, days in zip(have, windows_days, strict=True):
            in_window = np.sort(pairs[days_before < days])
            distinct = in_window[np.diff(in_window, prepend=-1) > 0]
            sample, code = np.divmod(distinct, codes)
            counts += np.bincount(train.labels[rows[sample]] * codes + code, weights[rows[sample]], 2 * codes)
    totals = np.bincount(train.labels, weights, 2)
    return np.array([signed_log_likelihood_ratio(counts.reshape(2, codes), totals) for counts in have])


def column_strengths(train: Samples, view: CountView) -> tuple[np.ndarray, np.ndarray]:
    """How many samples have each column, and its ratio: of having a count, or of having a high or a low value."""
    width = len(view.names)
    weights = _relative(train.weights)
    is_value = np.isin(np.arange(width), view.value_columns)
    samples_with = np.zeros(width, np.int64)
    # Each has the controls with each column, then the cases.
    high, low = np.zeros((2, 2 * width))
    for rows, histories in train.stream():
        cells = view(histories).tocoo()
        sample = rows[cells.row]
        samples_with += np.bincount(cells.col[weights[sample] > 0], minlength=width)
        place = train.labels[sample] * width + cells.col
        scores = np.where(is_value[cells.col], cells.data - VALUE_OFFSET, np.inf)  # any count is high
        high += np.bincount(place, weights[sample] * (scores > _FAR), 2 * width)
        low += np.bincount(place, weights[sample] * (scores < -_FAR), 2 * width)
    totals = np.bincount(train.labels, weights, 2)
    ratios = [signed_log_likelihood_ratio(have.reshape(2, width), totals) for have in (high, low)]
    return samples_with, np.abs(ratios).max(0)


def _relative(weights: np.ndarray) -> np.ndarray:
    return weights.astype(np.float64) / weights[weights > 0].mean()


def signed_log_likelihood_ratio(have: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """G-squared of each feature's 2 x 2 table, positive where the feature is more common in cases.

    `have` is (2, features) and `totals` is (2,). Both count controls, then cases.
    """
    observed = np.stack([have, np.maximum(totals[:, None] - have, 0)])  # (has it or not, control or case, features)
    expected = observed.sum(1, keepdims=True) * totals[:, None] / totals.sum()
    g_squared = 2 * (xlogy(observed, observed) - xlogy(observed, expected)).sum((0, 1))
    return g_squared * np.sign(have[1] * totals[0] - have[0] * totals[1])
