"""Find which of very many names may occur in a column of texts, without a Python loop.

A token is a run of ASCII letters and digits, folded to lower case and without accents. Wherever a
name occurs in a text, its tokens are consecutive tokens of the text, so their hashes are equal.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_mpc.data.arrays import encode_categories, match_pattern, replace_at, to_numpy
from hf_mpc.privacy.name_variants import fold_text

_SLICE_BYTES = 2**20  # small enough for memory to be reused, and to stay in the cache
_MAX_NAME_TOKENS = 6  # a longer name is indexed by its first tokens
_WORD_BYTES = 8
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_TOKEN_BYTES = bytes(
    ord(chr(code).lower()) if code < 128 and chr(code).isalnum() else 0 for code in range(256)
)
_LENGTH_MASKS = np.array([256**length - 1 for length in range(_WORD_BYTES + 1)], np.uint64)
_IS_NAME, _IS_PREFIX = 1, 2


class MultiMap:
    """Maps an integer to all the indices at which `keys` holds it."""

    def __init__(self, keys: np.ndarray) -> None:
        self._order = np.argsort(keys)
        self._sorted_keys = keys[self._order]

    def find_indices(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the index into `keys` and the index into `queries` of each equal pair."""
        codes, distinct = encode_categories(pa.array(queries))  # most queries are repeats
        starts = np.searchsorted(self._sorted_keys, to_numpy(distinct))
        ends = np.searchsorted(self._sorted_keys, to_numpy(distinct), side="right")
        counts = (ends - starts)[codes]
        query_indices = np.repeat(np.arange(len(queries)), counts)
        shifts = ends[codes] - np.cumsum(counts)
        return self._order[np.arange(len(query_indices)) + shifts[query_indices]], query_indices


class NameMatches(NamedTuple):
    """Parallel arrays with an element per possible occurrence of a name."""

    names: np.ndarray  # indices into the `NameIndex`
    rows: np.ndarray
    is_first_token: np.ndarray


class NameIndex:
    """A hash index of names. A search takes time linear in the texts, however many names there are.

    `names` are distinct and folded, and start and end with a letter or digit.

    Attributes:
        non_ascii_names: The indices of the names that a search never finds.
    """

    def __init__(self, names: pa.Array) -> None:
        self._names = names
        is_ascii = to_numpy(pc.string_is_ascii(names))
        self.non_ascii_names: np.ndarray = np.flatnonzero(~is_ascii)
        token_hashes, offsets = _hash_tokens(names)
        token_counts = np.minimum(np.diff(offsets), _MAX_NAME_TOKENS) * is_ascii
        self._indexed_names = np.flatnonzero(token_counts)

        # A Bloom filter that tells whether a token sequence may be a name, or the start of one.
        bit_count = (16 * len(names) + 1).bit_length()
        self._shift = np.uint64(64 - bit_count)
        self._flags = np.zeros(2**bit_count, np.uint8)
        hashes = np.zeros(len(names), np.uint64)
        for length in range(1, _MAX_NAME_TOKENS + 1):
            is_active = token_counts >= length
            next_hashes = token_hashes[offsets[:-1][is_active] + length - 1]
            hashes[is_active] = _extend_hashes(hashes[is_active], next_hashes)
            self._flags[hashes[token_counts == length] >> self._shift] |= _IS_NAME
            self._flags[hashes[token_counts > length] >> self._shift] |= _IS_PREFIX
        self._names_by_hash = MultiMap(hashes[self._indexed_names])
        self._is_multi_token = token_counts > 1

    def find_names(self, texts: pa.Array) -> NameMatches:
        """Return a superset of the occurrences of the ASCII names in `texts`."""
        is_accented = ~to_numpy(pc.string_is_ascii(texts))
        is_accented[is_accented] = match_pattern(texts.filter(is_accented), "[À-ɏḀ-ỿ]")
        folded = [fold_text(text) for text in texts.filter(is_accented).to_pylist()]
        texts = replace_at(texts, is_accented, folded)

        step = max(1, len(texts) * _SLICE_BYTES // (texts.nbytes + 1))
        slices = (
            self._filter_slice(texts[start : start + step], start)
            for start in range(0, max(1, len(texts)), step)
        )
        hashes, rows, is_first_token = map(np.concatenate, zip(*slices, strict=True))
        indices, matches = self._names_by_hash.find_indices(hashes)
        names, rows = self._indexed_names[indices], rows[matches]

        # The tokens of `of-the` also occur in "of the", so look for the name as it is spelled.
        is_present = ~self._is_multi_token[names]
        spellings = self._names.take(names[~is_present]).to_pylist()
        lowered = pc.ascii_lower(texts.take(rows[~is_present])).to_pylist()
        is_present[~is_present] = [
            name in text or ("'" in name and name in fold_text(text))
            for name, text in zip(spellings, lowered, strict=True)
        ]
        return NameMatches(names[is_present], rows[is_present], is_first_token[matches][is_present])

    def _filter_slice(self, texts: pa.Array, first_row: int) -> tuple[np.ndarray, ...]:
        """Return the hash, row and `is_first_token` of each sequence that passes the filter."""
        token_hashes, offsets = _hash_tokens(texts)
        padded = np.append(token_hashes, np.zeros(_MAX_NAME_TOKENS, np.uint64))
        positions, hashes = np.arange(len(token_hashes)), token_hashes
        passed_positions, passed_hashes = [], []
        for length in range(1, _MAX_NAME_TOKENS + 1):
            flags = self._flags.take((hashes >> self._shift).view(np.int64))
            passed = np.flatnonzero((flags & _IS_NAME).view(bool))
            passed_positions.append(positions[passed])
            passed_hashes.append(hashes[passed])
            continued = np.flatnonzero(flags >= _IS_PREFIX)
            positions = positions[continued]
            hashes = _extend_hashes(hashes[continued], padded[length:].take(positions))
        positions = np.concatenate(passed_positions)
        rows = np.repeat(np.arange(len(texts)), np.diff(offsets))[positions]
        return np.concatenate(passed_hashes), rows + first_row, offsets[rows] == positions


def _extend_hashes(sequence_hashes: np.ndarray, token_hashes: np.ndarray) -> np.ndarray:
    return sequence_hashes * _MULTIPLIER + token_hashes


def _hash_tokens(strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the hashes of the tokens of `strings`, and the offset of each string's first token."""
    _, offset_buffer, data = pc.binary_join_element_wise("", strings, " ").buffers()
    byte_offsets = np.frombuffer(offset_buffer, np.int32, len(strings) + 1)
    content = data[: byte_offsets[-1]].to_pybytes() if data else b""
    folded = content.translate(_TOKEN_BYTES) + bytes(_WORD_BYTES)
    is_token = np.frombuffer(folded, np.uint8) > 0
    edges = np.flatnonzero(is_token[1:] != is_token[:-1]) + 1
    starts, ends = edges[::2], edges[1::2]
    lengths = ends - starts
    # An overlapping view reads a token's first, middle and last eight bytes as integers.
    words = np.ndarray(len(folded) - _WORD_BYTES + 1, "<u8", folded, strides=(1,))
    hashes = (words[starts] & _LENGTH_MASKS.take(lengths, mode="clip")) * _MULTIPLIER
    long = np.flatnonzero(lengths > _WORD_BYTES)
    for positions in (starts[long] + ends[long] - _WORD_BYTES) // 2, ends[long] - _WORD_BYTES:
        hashes[long] = (
            hashes[long] ^ hashes[long] >> np.uint64(32) ^ words[positions]
        ) * _MULTIPLIER
    return hashes, np.searchsorted(starts, byte_offsets)
