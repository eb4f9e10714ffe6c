"""A byte n-gram language model, the baseline for bits per byte."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

_MAX_CONTEXT_BYTES = 5
_MAX_TRAINING_BYTES = 4_000_000
_BOUNDARY = b"\xff"  # never occurs in UTF-8; it pads the first context and ends each text
_DISCOUNT = 0.85


def compute_ngram_bits(training_texts: Iterable[str], texts: Sequence[str]) -> list[list[float]]:
    """Return `[bits, bytes]` for each of `texts`, the bits including the end of the text.

    The model is interpolated absolute discounting, fitted on the first `_MAX_TRAINING_BYTES` of
    `training_texts`.
    """
    training_ngrams = _pack_ngrams(_encode_training_texts(training_texts))
    encoded = [text.strip().encode() for text in texts]
    queries = _pack_ngrams(encoded)
    probabilities = np.full(len(queries), 1 / 256)
    for order in range(1, _MAX_CONTEXT_BYTES + 2):
        mask = 256**order - 1
        ngrams, counts = np.unique(training_ngrams & mask, return_counts=True)
        contexts, starts, type_counts = np.unique(ngrams >> 8, True, return_counts=True)
        query_contexts = (queries & mask) >> 8
        count = _look_up_values(ngrams, counts, queries & mask)
        total = _look_up_values(contexts, np.add.reduceat(counts, starts), query_contexts)
        backoff_mass = _DISCOUNT * _look_up_values(contexts, type_counts, query_contexts)
        mass = np.maximum(count - _DISCOUNT, 0) + backoff_mass * probabilities
        probabilities = np.where(total > 0, mass / np.maximum(total, 1), probabilities)
    lengths = np.array([len(text) + 1 for text in encoded])
    bits = np.add.reduceat(-np.log2(probabilities), np.cumsum(lengths) - lengths)
    return [[text_bits, len(text)] for text_bits, text in zip(bits.tolist(), encoded, strict=True)]


def _encode_training_texts(texts: Iterable[str]) -> Iterator[bytes]:
    byte_count = 0
    for text in texts:
        yield (encoded := text.strip().encode()[:_MAX_TRAINING_BYTES])
        if (byte_count := byte_count + len(encoded)) >= _MAX_TRAINING_BYTES:
            return


def _pack_ngrams(texts: Iterable[bytes]) -> np.ndarray:
    """Return an integer for each byte and end of `texts`: its context, then itself, big-endian."""
    padded, is_target = bytearray(), bytearray()
    for text in texts:
        padded += _BOUNDARY * _MAX_CONTEXT_BYTES + text + _BOUNDARY
        is_target += b"\0" * _MAX_CONTEXT_BYTES + b"\1" * (len(text) + 1)
    values, positions = np.frombuffer(padded, np.uint8), np.flatnonzero(is_target)
    ngrams = np.zeros(len(positions), np.int64)
    for distance in range(_MAX_CONTEXT_BYTES + 1):
        ngrams |= values[positions - distance].astype(np.int64) << 8 * distance
    return ngrams


def _look_up_values(sorted_keys: np.ndarray, values: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return the value of each query, or 0 where it is not among `sorted_keys`."""
    indices = np.minimum(np.searchsorted(sorted_keys, queries), len(sorted_keys) - 1)
    return np.where(sorted_keys[indices] == queries, values[indices], 0)
