"""The link stage: sort unlinked channels by time and predict their reply links."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_mpc.data.arrays import encode_categories, find_runs, forward_fill, to_numpy
from hf_mpc.data.reply_links.linker import link_messages
from hf_mpc.data.report import Report
from hf_mpc.data.rows import (
    DUPLICATE,
    MIN_CALENDAR_TIME,
    PREDICTED_LINK,
    SOURCE_LINK,
    UNLINKED_THREAD,
    Row,
    batch_rows,
)
from hf_mpc.data.spool import BatchFile, BatchRange

_RUN_ROWS = 2048

# Time, rank, index of the table that the reader yielded, and index within that table.
_SortKey = tuple[float, int, int, int]
_KEY_COLUMNS = ("sort_time", "sort_rank", "table_index", "row_index")
_Entry = tuple[_SortKey, Row]


class ChannelSpool:
    """An external merge sort of the rows of unlinked channels, with its runs in `batches`.

    A run is loaded only when the merge reaches its first row, so memory depends on how many runs
    overlap in time and not on the length of a channel.
    """

    def __init__(self, batches: BatchFile) -> None:
        self.row_count = 0
        self._batches = batches
        self._runs: dict[str, list[tuple[_SortKey, BatchRange]]] = defaultdict(list)
        self._last_times: dict[str, float] = {}
        self._table_count = 0

    def take_unlinked(self, rows: pa.Table) -> pa.Table:
        """Store those of `rows` that have `unlinked` set, and return the others."""
        if rows["unlinked"].null_count == len(rows):
            return rows
        is_unlinked = pc.is_valid(rows["unlinked"])
        unlinked_rows = rows.filter(is_unlinked)
        self._write_runs(unlinked_rows)
        self.row_count += len(unlinked_rows)
        self._table_count += 1
        return rows.filter(pc.invert(is_unlinked))

    def read_channels(self) -> Iterator[Iterator[_Entry]]:
        """Yield the sorted (key, row) pairs of each channel."""
        return map(self._merge_runs, self._runs.values())

    def _write_runs(self, rows: pa.Table) -> None:
        codes, channels = encode_categories(rows["thread"])
        order = np.argsort(codes, kind="stable")
        bounds, _ = find_runs(codes[order])
        names = channels.to_pylist()

        # A row without a time sorts directly after the row of its channel that arrived before it.
        times = to_numpy(rows["time"], np.nan)[order]
        last_times = [self._last_times.get(name, -math.inf) for name in names]
        times[bounds[:-1]] = np.where(np.isnan(times[bounds[:-1]]), last_times, times[bounds[:-1]])
        times = forward_fill(times)
        self._last_times.update(zip(names, times[bounds[1:] - 1].tolist(), strict=True))

        ranks = to_numpy(rows["rank"], 0)[order] * (rows["rank"].null_count == 0)
        time_order = np.lexsort((ranks, times, codes[order]))
        order = order[time_order]
        keys = (times[time_order], ranks[time_order], np.full(len(rows), self._table_count), order)
        [batch] = rows.take(order).combine_chunks().to_batches()
        for name, values in zip(_KEY_COLUMNS, keys, strict=True):
            batch = batch.append_column(name, pa.array(values))
        for name, (start, end) in zip(names, pairwise(bounds.tolist()), strict=True):
            for offset in range(start, end, _RUN_ROWS):
                run = batch[offset : min(offset + _RUN_ROWS, end)]
                first_key = tuple(values[offset].item() for values in keys)
                self._runs[name].append((first_key, self._batches.write_batch(run)))

    def _read_run(self, batch_range: BatchRange) -> Iterator[_Entry]:
        columns = self._batches.read_batch(batch_range).to_pydict()
        keys = zip(*map(columns.pop, _KEY_COLUMNS), strict=True)
        return zip(keys, map(Row, *columns.values()), strict=True)

    def _merge_runs(self, runs: list[tuple[_SortKey, BatchRange]]) -> Iterator[_Entry]:
        pending_runs = sorted(runs, reverse=True)
        heap: list[tuple[_SortKey, Row, Iterator[_Entry]]] = []
        while heap or pending_runs:
            if pending_runs and (not heap or pending_runs[-1][0] < heap[0][0]):
                entries = self._read_run(pending_runs.pop()[1])
            else:
                key, row, entries = heapq.heappop(heap)
                yield key, row
            if entry := next(entries, None):
                heapq.heappush(heap, (*entry, entries))


def predict_links(channels: ChannelSpool, report: Report) -> Iterator[pa.Table]:
    """Yield the rows of `channels` with `thread`, `parent` and `link_origin` set.

    Copies of a message from overlapping files get no row; they are counted in `report`.
    """
    linked_channels = (
        _link_channel(_remove_copies(entries, report)) for entries in channels.read_channels()
    )
    return batch_rows(chain.from_iterable(linked_channels), "message")


def _remove_copies(entries: Iterable[_Entry], report: Report) -> Iterator[Row]:
    """Skip rows whose time, speaker and text are those of a row from another table.

    A message that one table contains twice was sent twice, so both are kept.
    """
    current_time = None
    originals: dict[tuple[str, str | None], list[Row]] = defaultdict(list)
    occurrences: Counter[tuple[int, str, str | None]] = Counter()
    original_ids: dict[str | None, str | None] = {}
    for (_, _, table_index, _), row in entries:
        if row.time != current_time:
            current_time = row.time
            originals.clear()
            occurrences.clear()
        if row.time is not None and row.time >= MIN_CALENDAR_TIME and row.text:
            equal_rows = originals[row.speaker, row.text]
            occurrence = occurrences[table_index, row.speaker, row.text]
            occurrences[table_index, row.speaker, row.text] += 1
            if occurrence < len(equal_rows):
                if row.id and row.id != equal_rows[occurrence].id:
                    original_ids[row.id] = equal_rows[occurrence].id
                report.read += 1
                report.dropped[DUPLICATE] += 1
                continue
            equal_rows.append(row)
        yield row._replace(parent=original_ids[row.parent]) if row.parent in original_ids else row


def _link_channel(rows: Iterator[Row]) -> Iterator[Row]:
    first_row = next(rows)
    inputs = (
        row._replace(id=row.id or f"row{number}", link_origin=SOURCE_LINK if row.parent else None)
        for number, row in enumerate(chain([first_row], rows), 1)
    )
    for row in link_messages(inputs, one_thread=first_row.unlinked == UNLINKED_THREAD):
        yield row._replace(link_origin=row.link_origin or PREDICTED_LINK, rank=None)
