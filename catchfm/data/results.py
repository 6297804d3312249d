"""The vocabulary's rows for codes together with their values, and their words."""

from typing import Any

import numpy as np
import pyarrow as pa

from catchfm.data.lab_names import LAB_NAMES
from catchfm.data.quantiles import LEAST_FOR_CATEGORY, LEAST_FOR_SCALE, knots
from catchfm.data.values import BANDS, Category, KnownValues, Scale, band_of
from catchfm.sources.codes import describe
from catchfm.sources.events import ATTRIBUTE

RESULT_MODALITY = "result"


def name_of(code: str, description: str | None) -> str:
    """What to call a test or an attribute, before its value."""
    return description or describe([code])[0] or LAB_NAMES.get(code) or code.removeprefix(ATTRIBUTE)


def with_results(
    table: pa.Table, known: KnownValues, found: dict[tuple[int, bool, str], np.ndarray]
) -> tuple[pa.Table, KnownValues]:
    """A vocabulary's table and values, with those added that enough patients have. A result's count is of patients."""
    scales = list(known.scales)
    categories = list(known.categories)
    rows: list[dict[str, Any]] = []
    for (code_id, is_numeric, label), values in found.items():
        least = LEAST_FOR_SCALE if is_numeric else LEAST_FOR_CATEGORY
        if code_id <= 0 or len(values) < least or (code_id, is_numeric, label) in known.results:
            continue
        code = table["code"][code_id].as_py()
        name = name_of(code, table["description"][code_id].as_py())
        result = len(table) + len(rows)
        if is_numeric:
            scale = Scale(code_id, label, result, *knots(values))
            scales.append(scale)
            counts = np.bincount(band_of(np.interp(values, scale.quantiles, scale.scores)), minlength=len(BANDS))
            for band, count in zip(BANDS, counts.tolist(), strict=True):
                rows.append(_row(f"{scale_name(code, label)} = {band}", f"{name}: {band}", count))
        else:
            categories.append(Category(code_id, label, result))
            rows.append(_row(f"{code} = {label}", f"{name}: {label}", len(values)))
    return pa.concat_tables([table, pa.Table.from_pylist(rows, table.schema)]), KnownValues(scales, categories)


def scale_name(code: str, unit: str) -> str:
    return f"{code} [{unit}]" if unit else code


def _row(code: str, description: str, count: int) -> dict[str, Any]:
    return {"code": code, "description": description, "modality": RESULT_MODALITY, "count": count}
