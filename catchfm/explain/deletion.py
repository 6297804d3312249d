"""What happens to a score when codes are deleted from a history. This needs nothing of a model but its scores."""

from collections.abc import Callable

import numpy as np

from catchfm.data.patient_codes import PatientCodes
from catchfm.data.ragged import batches_of
from catchfm.data.samples import Histories

Score = Callable[[Histories], np.ndarray]


def score_variants(
    score: Score, histories: Histories, rows: np.ndarray, keep: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    """The score of a variant of each of `rows`. `keep(variants, events)` says which events each variant has."""
    scores = np.empty(len(rows))
    for batch in filter(len, batches_of(histories.lengths[rows], 1 << 17)):
        copies = histories.take(rows[batch])
        events = histories.events_of(rows[batch])
        scores[batch] = score(copies.keep(keep(batch[copies.sample], events)))
    return scores


def leave_one_out_effects(score: Score, histories: Histories, patient_codes: PatientCodes) -> np.ndarray:
    """How far the score falls when that pair alone is deleted."""
    without = score_variants(
        score, histories, patient_codes.sample, lambda gone, event: patient_codes.of_event[event] != gone
    )
    return score(histories)[patient_codes.sample] - without


def shapley_values(score: Score, histories: Histories, patient_codes: PatientCodes, orders: int) -> np.ndarray:
    """Each pair's mean effect when codes join an empty history in random orders, each also taken in reverse."""

    def effects(priority: np.ndarray) -> np.ndarray:
        ranks = patient_codes.ranks(priority)
        after = score_variants(
            score,
            histories,
            patient_codes.sample,
            lambda newest, event: ranks[patient_codes.of_event[event]] <= ranks[newest],
        )
        place = np.searchsorted(patient_codes.sample, patient_codes.sample) + ranks
        in_joining_order = after[np.argsort(place)]
        before = np.where(ranks == 0, start, in_joining_order[place - 1])
        return after - before

    start = score(histories.emptied())[patient_codes.sample]
    # An order is drawn over the vocabulary, so that a sample's values do not depend on its batch.
    draws = (np.random.default_rng(seed).random(patient_codes.code.max(initial=0) + 1) for seed in range(orders))
    return np.mean([effects(sign * draw[patient_codes.code]) for draw in draws for sign in (1, -1)], axis=0)
