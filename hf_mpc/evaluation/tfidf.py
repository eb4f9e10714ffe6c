"""Nearest texts by TF-IDF, for the retrieval baselines and the hard negatives."""

from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from hf_mpc.evaluation.metrics.words import split_words

_MAX_BLOCK_SIZE = 10_000_000  # similarities held at once


class TfidfIndex:
    """Cosine similarity under the document frequencies of `documents`."""

    def __init__(self, documents: Sequence[str]) -> None:
        # Texts without words match one another, and the vocabulary is never empty.
        self._vectorizer = TfidfVectorizer(
            analyzer=lambda text: split_words(text) or [""], dtype=np.float32
        )
        self._columns = self._vectorizer.fit_transform(documents).T.tocsr()

    def iterate_similarities(self, queries: Sequence[str]) -> Iterator[np.ndarray]:
        """Yield, for each of `queries`, its similarity to every document."""
        vectors = self._vectorizer.transform(queries)
        step = max(1, _MAX_BLOCK_SIZE // self._columns.shape[1])
        for start in range(0, len(queries), step):
            yield from (vectors[start : start + step] @ self._columns).toarray()

    def score_candidates(
        self, queries: Sequence[str], candidates: Sequence[Sequence[str]]
    ) -> np.ndarray:
        """Return similarities of shape (queries, candidates); each query has equally many."""
        vectors = self._vectorizer.transform([text for texts in candidates for text in texts])
        query_rows = np.repeat(np.arange(len(queries)), len(candidates[0]))
        products = vectors.multiply(self._vectorizer.transform(queries)[query_rows])
        return np.asarray(products.sum(1)).reshape(len(queries), -1)
