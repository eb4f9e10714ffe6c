"""Group rows by thread with bounded memory, using temporary files."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from hf_mpc.data.arrays import encode_categories, find_runs, to_numpy

SHARD_BYTES = 32 * 2**20  # processing a shard takes about ten times its size in memory
_BUFFER_BYTES = 48 * 2**20


def hash_thread_id(thread_id: str) -> int:
    """Return a stable 64-bit hash of `thread_id`. It orders the threads and selects the split."""
    digest = hashlib.blake2b(thread_id.encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest)


class BatchRange(NamedTuple):
    """The byte range of a record batch in a `BatchFile`."""

    offset: int
    size: int


class BatchFile:
    """Random access to record batches of one schema in the temporary file `scratch`."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch = scratch
        self._schema = pa.schema([])
        self._size = 0

    def write_batch(self, batch: pa.RecordBatch) -> BatchRange:
        """Append `batch` and return its range."""
        buffer = batch.serialize()
        self._schema = batch.schema
        self._scratch.seek(self._size)
        self._scratch.write(buffer)
        self._size += buffer.size
        return BatchRange(self._size - buffer.size, buffer.size)

    def read_batch(self, batch_range: BatchRange) -> pa.RecordBatch:
        """Return the batch that was written to `batch_range`."""
        self._scratch.seek(batch_range.offset)
        return pa.ipc.read_record_batch(self._scratch.read(batch_range.size), self._schema)

    def clear(self) -> None:
        """Release the disk space of all batches."""
        self._size = self._scratch.truncate(0)


class Spool:
    """Accepts rows in any order and returns them in shards of whole threads.

    Rows gain the column `thread_hash`, whose first byte is their bucket. Rows that exceed the
    buffer are written to `batches`. The rows of a thread keep their order of arrival.

    Attributes:
        row_count: The number of rows added.
        speakers: Arrays of the speakers, with repeats.
        splits: The values of the `split` column.
    """

    def __init__(self, batches: BatchFile) -> None:
        self.row_count = 0
        self.speakers: list[pa.Array] = []
        self.splits: set[str | None] = set()
        self._batches = batches
        self._buffer: list[pa.Table] = []
        self._buffered_bytes = 0
        self._buckets: dict[int, list[BatchRange]] = defaultdict(list)

    def add_rows(self, rows: pa.Table) -> None:
        """Add a table with `rows.SCHEMA`."""
        if not len(rows):
            return
        self.row_count += len(rows)
        self.speakers.append(rows["speaker"].unique())
        self.splits.update(rows["split"].unique().to_pylist())
        self._buffer.append(rows.drop_columns(["position", "unlinked"]))
        self._buffered_bytes += rows.nbytes
        if self._buffered_bytes > _BUFFER_BYTES:
            self._spill_buffer()

    def read_shards(self) -> Iterator[pa.Table]:
        """Yield all rows, in shards that cover ascending ranges of `thread_hash`."""
        if not self._buckets:
            if self._buffer:
                yield self._concatenate_buffer()
            return
        if self._buffer:
            self._spill_buffer()
        ranges: list[BatchRange] = []
        for bucket in sorted(self._buckets):
            ranges += self._buckets[bucket]
            if sum(size for _, size in ranges) >= SHARD_BYTES or bucket == max(self._buckets):
                yield pa.Table.from_batches(map(self._batches.read_batch, ranges)).combine_chunks()
                ranges = []

    def clear(self) -> None:
        """Release the memory and disk space of the rows."""
        self._buffer.clear()
        self._buckets.clear()
        self._batches.clear()

    def _concatenate_buffer(self) -> pa.Table:
        rows = pa.concat_tables(self._buffer).combine_chunks()
        self._buffer = [rows]
        codes, ids = encode_categories(rows["thread"])
        hashes = np.fromiter(map(hash_thread_id, ids.to_pylist()), np.uint64, len(ids))
        return rows.append_column("thread_hash", [hashes[codes]])

    def _spill_buffer(self) -> None:
        rows = self._concatenate_buffer()
        self._buffer, self._buffered_bytes = [], 0
        buckets = (to_numpy(rows["thread_hash"]) >> np.uint64(56)).astype(np.uint8)
        order = np.argsort(buckets, kind="stable")
        bounds, _ = find_runs(buckets[order])
        rows = rows.take(order)
        for start, end in pairwise(bounds):
            ranges = map(self._batches.write_batch, rows[start:end].to_batches())
            self._buckets[int(buckets[order[start]])].extend(ranges)


class ShardList:
    """Shards that are kept in `batches` between two passes. It can be iterated repeatedly."""

    def __init__(self, batches: BatchFile) -> None:
        self._batches = batches
        self._shards: list[list[BatchRange]] = []

    def append(self, rows: pa.Table) -> None:
        """Store the non-empty shard `rows`."""
        self._shards.append(list(map(self._batches.write_batch, rows.to_batches())))

    def __iter__(self) -> Iterator[pa.Table]:
        for ranges in self._shards:
            yield pa.Table.from_batches(map(self._batches.read_batch, ranges))
