"""Conversions and small operations on Arrow and NumPy columns."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def to_numpy(column: Any, fill_value: Any = None) -> np.ndarray:
    """Return the Arrow `column` as a NumPy array, with nulls replaced by `fill_value`."""
    if fill_value is not None:
        column = pc.fill_null(column, fill_value)
    return column.to_numpy(zero_copy_only=False)


def combine_chunks(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return `column` as one contiguous array, without a copy if it has one chunk."""
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def encode_categories(column: Any) -> tuple[np.ndarray, pa.Array]:
    """Return (codes, distinct values) of `column`, in order of first use. A null's code is -1."""
    encoded = combine_chunks(column).dictionary_encode()
    return to_numpy(encoded.indices, -1).astype(np.int64), encoded.dictionary


def find_indices(values: Any, candidates: Any) -> np.ndarray:
    """Return the first index in `candidates` of each of `values`, or -1."""
    values, candidates = (
        pa.array(column) if isinstance(column, np.ndarray) else column
        for column in (values, candidates)
    )
    indices = pc.index_in(values, value_set=candidates, skip_nulls=True)
    return to_numpy(indices, -1).astype(np.int64)


def find_runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the boundaries of the runs of equal `values`, and the run index of each value."""
    is_start = np.ones(len(values), bool)
    is_start[1:] = values[1:] != values[:-1]
    return np.append(np.flatnonzero(is_start), len(values)), np.cumsum(is_start) - 1


def forward_fill(values: np.ndarray, starts: Any = 0) -> np.ndarray:
    """Replace each NaN by the preceding value. At the indices `starts` it becomes -inf instead."""
    is_source = ~np.isnan(values)
    filled = np.where(is_source, values, -np.inf)
    is_source[starts] = True
    return filled[np.maximum.accumulate(np.arange(len(values)) * is_source)]


def match_pattern(column: Any, pattern: str) -> np.ndarray:
    """Return a mask of the strings of `column` that contain the RE2 `pattern`."""
    return to_numpy(pc.match_substring_regex(column, pattern), False)


def replace_at(column: Any, mask: np.ndarray, values: Any) -> pa.Array:
    """Return the strings of `column` with `values` at the positions where `mask` is true."""
    if isinstance(values, list):
        values = pa.array(values, pa.string())
    if not len(values):
        return combine_chunks(column)
    return pc.replace_with_mask(combine_chunks(column), pa.array(mask), combine_chunks(values))
