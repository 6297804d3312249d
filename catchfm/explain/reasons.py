"""The codes that most raise each person's risk, as columns for the ranked list."""

import numpy as np
import pyarrow as pa

from catchfm.base.progress import progress
from catchfm.data.patient_codes import PatientCodes
from catchfm.data.samples import Samples
from catchfm.data.vocabulary import UNKNOWN
from catchfm.explain.attribution import Explainer
from catchfm.explain.wording import Wording
from catchfm.training.plugin import Plugin

_DATES_SHOWN = 5


def reasons(model: Plugin, samples: Samples, count: int) -> pa.Table:
    """A row for each sample, with reason_N_code, reason_N_description and reason_N_dates for N from 1 to `count`.

    Only codes that raise the risk are reasons, so later columns may be null. A description holds the latest value, and
    an attribute has no dates.
    """
    codes = np.full((count, len(samples)), UNKNOWN)
    dates = np.full((count, len(samples)), None)
    descriptions = np.full((count, len(samples)), None)
    wording = Wording(model.vocabulary)
    explainer = Explainer(model)
    with progress("Finding reasons", len(samples)) as advance:
        for rows, histories in explainer.batches(samples):
            patient_codes = PatientCodes.of(histories)
            values = np.where(patient_codes.code == UNKNOWN, 0, patient_codes.totals(explainer.ranking(histories)))
            ranks = patient_codes.ranks(values)
            days = (samples.last_days[rows][histories.sample] - histories.days_before).astype("datetime64[D]")
            pairs = np.flatnonzero((ranks < count) & (values > 0))
            latest = patient_codes.latest(histories)[pairs]
            for pair, event, words in zip(pairs, latest, wording.of(histories, latest), strict=True):
                cell = ranks[pair], rows[patient_codes.sample[pair]]
                codes[cell] = patient_codes.code[pair]
                descriptions[cell] = words
                if not histories.is_attribute[event]:
                    dates[cell] = _listed(days[patient_codes.of_event == pair])
            advance(len(rows))

    columns = dict[str, pa.Array]()
    names = model.vocabulary.table["code"].combine_chunks()
    for number, (ids, texts, days) in enumerate(zip(codes, descriptions, dates, strict=True), start=1):
        columns[f"reason_{number}_code"] = names.take(pa.array(ids, mask=ids == UNKNOWN))
        columns[f"reason_{number}_description"] = pa.array(texts, pa.string())
        columns[f"reason_{number}_dates"] = pa.array(days, pa.string())
    return pa.table(columns)


def _listed(days: np.ndarray) -> str:
    """Newest first."""
    distinct = np.unique(days)[::-1].astype(str)
    earlier = len(distinct) - _DATES_SHOWN
    shown = "; ".join(distinct[:_DATES_SHOWN])
    return f"{shown} and {earlier} earlier" if earlier > 0 else shown
