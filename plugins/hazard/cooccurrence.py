"""Fixed code embeddings: the leading singular vectors of positive PMI within a visit (Levy and Goldberg, 2014).

Codes that are met in the same company lie close, so a rare one gains from what is learnt of the others.
"""

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from catchfm.data.samples import Samples

_CONTEXTS = 2048  # the commonest codes
_MAX_EVENTS = 20_000_000


def cooccurrence_embeddings(samples: Samples, codes: int, width: int) -> np.ndarray:
    """(codes, width), of length 1, or zeros for a code that is never seen."""
    contexts = min(codes, _CONTEXTS)
    stride = 1 + int(samples.shards.index["events"][samples.patients].sum()) // _MAX_EVENTS
    together = sparse.csr_array((codes, contexts), dtype=np.float32)
    for _, batch in samples[np.arange(0, len(samples), stride)].stream():
        histories = batch.without_attributes
        visit_edges = np.r_[np.flatnonzero(histories.opens_visit), len(histories.codes)]
        ones = np.ones(len(histories.codes), np.float32)
        visits = sparse.csr_array((ones, histories.tokens, visit_edges), shape=(len(visit_edges) - 1, codes))
        together += visits.T @ visits[:, :contexts]

    pairs = together.tocoo()
    expected = together.sum(1)[pairs.row] * together.sum(0)[pairs.col] / max(together.sum(), 1)
    pairs.data = np.log(pairs.data / expected).clip(min=0)
    rank = min(width, contexts)
    vectors, strengths, _ = randomized_svd(pairs.tocsr(), rank, n_iter=3, random_state=0)
    embeddings = np.zeros((codes, width), np.float32)
    embeddings[:, :rank] = normalize(vectors * np.sqrt(strengths))
    return embeddings
