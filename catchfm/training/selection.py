"""Dunning's log-likelihood ratio, by which models choose their features from the training samples."""

from collections.abc import Sequence

import numpy as np
from scipy.special import xlogy

from catchfm.data.samples import Samples


def code_ratios(train: Samples, codes: int, windows_days: Sequence[float]) -> np.ndarray:
    """(windows, codes): the signed ratio of having each code in each window before the prediction time."""
    have = np.zeros((len(windows_days), 2 * codes), np.int64)  # the controls with each code, then the cases
    for rows, histories in train.stream():
        pairs = histories.sample * codes + histories.codes  # each event's (sample, code) as one number
        for counts, days in zip(have, windows_days, strict=True):
            in_window = np.sort(pairs[histories.days_before < days])
            distinct = in_window[np.diff(in_window, prepend=-1) > 0]
            sample, code = np.divmod(distinct, codes)
            counts += np.bincount(train.labels[rows[sample]] * codes + code, minlength=2 * codes)
    totals = np.bincount(train.labels, minlength=2)
    return np.array([signed_log_likelihood_ratio(counts.reshape(2, codes), totals) for counts in have])


def signed_log_likelihood_ratio(have: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """G-squared of each feature's 2 x 2 table, positive where the feature is more common in cases.

    `have` is (2, features) and `totals` is (2,). Both count controls, then cases.
    """
    observed = np.stack([have, totals[:, None] - have])  # (has it or not, control or case, features)
    expected = observed.sum(1, keepdims=True) * totals[:, None] / totals.sum()
    g_squared = 2 * (xlogy(observed, observed) - xlogy(observed, expected)).sum((0, 1))
    return g_squared * np.sign(have[1] * totals[0] - have[0] * totals[1])
