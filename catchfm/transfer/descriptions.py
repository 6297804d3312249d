"""Finds the nearest of a set of descriptions, by TF-IDF or by a sentence-transformers model."""

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from catchfm.base.telemetry import turn_off_hub_telemetry
from catchfm.errors import UserError

_CELLS_AT_ONCE = 1 << 24


class Tfidf:
    """Letter n-grams, which see through abbreviations and endings and need no spaces, beside whole words."""

    least_similarity = 0.7

    def nearest(self, texts: list[str], known: list[str], count: int) -> tuple[np.ndarray, np.ndarray]:
        """For each text, the cosine similarities of the `count` nearest known ones, nearest first, and their places."""
        # Fitted on both, so that a word which no known text has still counts against a match.
        parts = [
            TfidfVectorizer(sublinear_tf=True, dtype=np.float32, **settings).fit_transform(known + texts)
            for settings in ({"analyzer": "char_wb", "ngram_range": (3, 4)}, {"token_pattern": r"\w+|^\W+$"})
        ]
        vectors = normalize(sparse.hstack(parts, "csr"))
        known_vectors = vectors[: len(known)].T.tocsr()
        text_vectors = vectors[len(known) :]
        similarities = np.empty((len(texts), count), np.float32)
        places = np.empty((len(texts), count), np.int64)
        step = max(1, _CELLS_AT_ONCE // len(known))
        for start in range(0, len(texts), step):
            batch = slice(start, start + step)
            similarity = (text_vectors[batch] @ known_vectors).toarray()  # (batch, known)
            rows = np.arange(len(similarity))
            for rank in range(count):
                best = similarity.argmax(1)
                places[batch, rank] = best
                similarities[batch, rank] = similarity[rows, best]
                similarity[rows, best] = -1
        return similarities, places


class SentenceEncoder:
    """A folder or a name on the Hugging Face hub. A name is downloaded, and the texts never leave the machine."""

    least_similarity = 0.85

    def __init__(self, name: str) -> None:
        turn_off_hub_telemetry()
        try:
            import faiss
            from sentence_transformers import SentenceTransformer
        except ImportError:
            raise UserError(
                "--encoder needs the mapping extra. In catchfm's folder: pip install '.[mapping]'."
            ) from None
        self._index = faiss.IndexFlatIP
        try:
            self._model = SentenceTransformer(name)
        except (OSError, ValueError):
            raise UserError(
                f"--encoder {name} is neither a model's folder nor a name that can be downloaded."
            ) from None

    def nearest(self, texts: list[str], known: list[str], count: int) -> tuple[np.ndarray, np.ndarray]:
        vectors = self._model.encode(known + texts, batch_size=128, normalize_embeddings=True)
        index = self._index(vectors.shape[1])
        index.add(vectors[: len(known)])
        return index.search(vectors[len(known) :], count)
