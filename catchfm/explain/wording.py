"""Events in words, with their values: "Platelets 512, rising", "smoking: current"."""

import numpy as np

from catchfm.data.histories import Histories
from catchfm.data.results import name_of
from catchfm.data.views.descriptions import described
from catchfm.data.views.measurements import STATISTICS, Measurements
from catchfm.data.vocabulary import Vocabulary

_LEAST_TREND = 0.75  # in normal scores


class Wording:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._texts: list[str | None] = described(vocabulary)["description"].to_pylist()

    def of(self, histories: Histories, events: np.ndarray) -> list[str | None]:
        """Each of those events' description, with any value that the model read. A test's last also has its trend."""
        known = self._vocabulary.values
        measured = Measurements.of(histories, known)
        column = STATISTICS.index("trend")
        trends = dict(zip(measured.events[:, column].tolist(), measured.statistics[:, column].tolist(), strict=True))
        tokens = histories.tokens
        words = []
        for event in events.tolist():
            if np.isnan(histories.values[event]):
                words.append(self._texts[tokens[event]])
                continue
            scale = known.scales[known.scale_of(tokens[event])]
            name = name_of(self._vocabulary.codes[scale.code], self._texts[scale.code])
            number = np.format_float_positional(histories.raw_values[event], precision=6, fractional=False, trim="-")
            words.append(f"{name} {number} {scale.unit}".rstrip() + _direction(trends.get(event, 0)))
        return words


def _direction(trend: float) -> str:
    if trend >= _LEAST_TREND:
        return ", rising"
    return ", falling" if trend <= -_LEAST_TREND else ""
