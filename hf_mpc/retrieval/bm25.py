"""Term counts, and BM25 over any subset of the documents.

BM25 libraries precompute their scores for a fixed collection. Here the document frequencies and
lengths are computed for each query, so that a hidden document has no effect on a score.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from hf_mpc.retrieval.text import extract_terms

K1, B = 1.2, 0.75


class TermCounts(NamedTuple):
    """The arrays of a CSR matrix with a row per document and a column per term hash."""

    counts: np.ndarray
    terms: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_rows(cls, rows: Iterable[tuple[np.ndarray, np.ndarray]]) -> Self:
        """Concatenate one or more results of `count_terms` or `get_row`."""
        terms, counts = zip(*rows, strict=True)
        offsets = np.cumsum([0, *map(len, terms)])
        return cls(np.concatenate(counts), np.concatenate(terms), offsets)

    def get_row(self, document: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the terms and counts of the document with the index `document`."""
        span = slice(*self.offsets[document : document + 2])
        return self.terms[span], self.counts[span]

    def build_matrix(self) -> tuple[np.ndarray, sparse.csr_array]:
        """Return the sorted vocabulary, and the counts with an extra, empty column at the end."""
        vocabulary, columns = np.unique(self.terms, return_inverse=True)
        index_type = sparse.get_index_dtype(maxval=len(columns))
        arrays = self.counts.astype(np.float32), columns.astype(index_type)
        shape = len(self.offsets) - 1, len(vocabulary) + 1
        return vocabulary, sparse.csr_array((*arrays, self.offsets.astype(index_type)), shape)


def count_terms(text: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct term hashes of `text` in ascending order, and their counts."""
    terms, counts = np.unique(np.array(extract_terms(text), np.uint32), return_counts=True)
    return terms, counts.astype(np.uint16)


class Field:
    """A text for each thread, made of documents that are assigned to it.

    Args:
        matrix: The second result of `TermCounts.build_matrix`.
        documents, threads: Entry `i` adds the text of `documents[i]` to the field of `threads[i]`.
        thread_count: The number of threads.
        gates: The document that must be visible for each entry to count; by default its own.
    """

    def __init__(
        self,
        matrix: sparse.csr_array,
        documents: np.ndarray,
        threads: np.ndarray,
        thread_count: int,
        gates: np.ndarray | None = None,
    ) -> None:
        entries = matrix[documents]
        self.postings = entries.T.tocsr()  # [term, entry]
        self.entry_lengths = entries.sum(axis=1)
        self.threads = threads.astype(np.int32)
        self.thread_count = thread_count
        self.gates = documents if gates is None else gates


class VisibleField:
    """The part of `field` whose documents are marked in `is_visible`."""

    def __init__(self, field: Field, is_visible: np.ndarray) -> None:
        self._postings = field.postings
        mask = is_visible[field.gates]
        offsets = np.zeros(len(mask) + 1, np.int32)
        np.cumsum(mask, out=offsets[1:])
        self._entry_threads = sparse.csr_array(  # [entry, thread]
            (np.ones(offsets[-1], np.float32), field.threads[mask], offsets),
            (len(mask), field.thread_count),
        )
        lengths = field.entry_lengths @ self._entry_threads
        self._size = np.count_nonzero(lengths)
        mean_length = max(lengths.sum(dtype=float), 1) / max(self._size, 1)
        self._length_norms = (K1 * (1 - B + B * lengths / mean_length)).astype(np.float32)

    def match_terms(self, columns: np.ndarray) -> sparse.csr_array:
        """Return the saturated frequencies, from 0 to 1, of the terms `columns`: [term, thread]."""
        matches = self._postings[columns] @ self._entry_threads
        matches.data /= matches.data + self._length_norms[matches.indices]
        return matches

    def compute_idf(self, matches: sparse.csr_array) -> np.ndarray:
        """Return the inverse document frequency of each term of a result of `match_terms`."""
        frequencies = np.diff(matches.indptr)
        return np.log1p((self._size - frequencies + 0.5) / (frequencies + 0.5))
