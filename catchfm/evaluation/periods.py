"""Whether a model is tested on the years that it was fitted on."""

from typing import Any

import numpy as np
import pyarrow as pa

from catchfm.cohort.config import CohortConfig


def outcome_windows(rows: pa.Table, rules: CohortConfig) -> np.ndarray:
    """The first and the last month of each row's window (rows x 2). Label files give only their times."""
    month = rows["prediction_time"].to_numpy().astype("M8[M]")
    ahead = [0, 0] if rules.labels else [rules.gap_months + 1, rules.gap_months + rules.horizon_months]
    return month[:, None] + np.array(ahead, "m8[M]")


def overlap(fitted: np.ndarray, tested: np.ndarray) -> dict[str, Any]:
    """The months that the `fitted` windows span, and the share of the `tested` windows that reach into them."""
    first, last = fitted.min(), fitted.max()
    inside = (tested[:, 0] <= last) & (tested[:, 1] >= first)
    return {"fitted_from": str(first), "fitted_to": str(last), "share": float(inside.mean())}
