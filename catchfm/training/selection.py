"""Dunning's log-likelihood ratio, by which models choose their features from the training samples."""

from collections.abc import Sequence

import numpy as np
from scipy.special import xlogy

from catchfm.data.samples import Samples


def code_ratios(train: Samples, codes: int, windows_days: Sequence[float]) -> np.ndarray:
    """For each window before the prediction time, the signed ratio of having each code in it."""
    have = np.zeros((len(windows_days), 2 * codes), np.int64)
    for rows, histories in train.stream():
        pairs = histories.sample * codes + histories.codes
        for counts, days in zip(have, windows_days, strict=True):
            seen = np.sort(pairs[histories.days_before < days])
            sample, code = np.divmod(seen[np.diff(seen, prepend=-1) > 0], codes)
            counts += np.bincount(train.labels[rows[sample]] * codes + code, minlength=2 * codes)
    totals = np.bincount(train.labels, minlength=2)
    return np.array([signed_log_likelihood_ratio(counts.reshape(2, codes), totals) for counts in have])


def signed_log_likelihood_ratio(have: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """G-squared of each feature's 2 x 2 table, from how many controls and cases have it. Positive where cases lead."""
    observed = np.stack([have, totals[:, None] - have])
    expected = observed.sum(1, keepdims=True) * totals[:, None] / totals.sum()
    squared = 2 * (xlogy(observed, observed) - xlogy(observed, expected)).sum((0, 1))
    return squared * np.sign(have[1] * totals[0] - have[0] * totals[1])
