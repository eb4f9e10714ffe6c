"""Decide which tables of a source continue each other, and which only reuse the same ids."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from hf_mpc.data.readers.message_table import MessageTable, TableRow
from hf_mpc.data.readers.times import TimeParser

_SAMPLE_THREADS = 200  # per table, of those whose id is also in another table
_SAMPLE_MESSAGES = 200  # per sampled thread
_FIRST_ID = re.compile(r"\D*0*[01]")  # "1", "t0", "conv_0001"
_SHARD_NAME = re.compile(r"(?i)(?<![a-z])(?:part|shard|page|chunk)[\W_]*\d|\d-of-\d|^\d+$")


class _Message(NamedTuple):
    speaker: str
    text: str
    time: str
    parent: str | None


@dataclass
class _Sample:
    """Messages by (thread, id). Without an id column, the key is (thread, content)."""

    has_ids: bool
    messages: dict[tuple[str, object], _Message] = field(default_factory=dict)


def sort_tables(tables: Sequence[MessageTable]) -> list[MessageTable]:
    """Return `tables` by file name, with numbers in numeric order: part2 precedes part10."""

    def build_key(table: MessageTable) -> str:
        return re.sub(r"\d+", lambda number: number[0].zfill(20), table.file.label)

    is_explicit = any(table.file.is_explicit for table in tables)
    return list(tables) if is_explicit else sorted(tables, key=build_key)


def assign_default_channels(tables: Sequence[MessageTable]) -> None:
    """Give the unlinked tables that are parts of one channel the same `default_channel`.

    Parts have paths that differ only in their numbers, and either cover separate periods or
    repeat messages of each other. Without times, their names must be those of parts.
    """
    series = defaultdict(list)
    for table in tables:
        path = f"{table.file.label.removesuffix(table.file.path.name)}{table.file.stem}"
        series[re.sub(r"(?i)part|[\W\d_]", "", f"{path}{table.table.sheet or ''}")].append(table)
    for parts in series.values():
        is_one_channel = len(parts) > 1 and _is_one_channel(parts)
        for table in parts:
            table.default_channel = parts[0].name if is_one_channel else table.name


def find_id_namespaces(tables: Sequence[MessageTable]) -> tuple[list[int], set[str]]:
    """Group the tables in which equal ids denote the same thread and the same message.

    Returns:
        For each table the index of the first table of its group, and the thread ids that occur
        in more than one table.
    """
    if len(tables) < 2:
        return [0] * len(tables), set()
    thread_ids = [{row.thread for row in table.read_rows()} - {""} for table in tables]
    table_counts = Counter(thread for threads in thread_ids for thread in threads)
    shared_threads = {thread for thread, count in table_counts.items() if count > 1}
    sampled_threads = {
        thread
        for threads in thread_ids
        for thread in sorted(threads & shared_threads, key=lambda t: (len(t), t))[:_SAMPLE_THREADS]
    }
    namespaces, group_samples = [], dict[int, _Sample]()
    for index, (table, threads) in enumerate(zip(tables, thread_ids, strict=True)):
        sample = _read_sample(table, threads & sampled_threads)
        scores = {first: _compare(group, sample, table) for first, group in group_samples.items()}
        first = max(scores, key=scores.__getitem__, default=index)
        if first == index or scores[first] < 0:
            first = index
        group_samples.setdefault(first, sample).messages.update(sample.messages)
        namespaces.append(first)
    return namespaces, shared_threads


def _is_one_channel(parts: Sequence[MessageTable]) -> bool:
    if not all(table.has_times for table in parts):
        return all(_SHARD_NAME.search(table.table.sheet or table.file.stem) for table in parts)
    periods = []
    for table in parts:
        parser = TimeParser(table.time_format, table.newest_first)
        start, end, first_message = math.inf, -math.inf, None
        for row in table.read_rows():
            if row.time:
                time = parser.parse_seconds(row.time, "", row.location)
                if time < start:
                    start, first_message = time, _get_content(row)
                end = max(end, time)
        periods.append((start, end, first_message, table))
    periods.sort(key=lambda period: period[:2])
    for (_, end, _, earlier), (start, _, first_message, _) in pairwise(periods):
        if start < end and all(_get_content(row) != first_message for row in earlier.read_rows()):
            return False
    return True


def _get_content(row: TableRow) -> tuple[str, str]:
    return row.cells["speaker"].casefold(), row.cells["text"]


def _read_sample(table: MessageTable, threads: set[str]) -> _Sample:
    sample = _Sample("id" in table.columns)
    message_counts: Counter[str] = Counter()
    for row in table.read_rows() if threads else ():
        if row.thread in threads and message_counts[row.thread] < _SAMPLE_MESSAGES:
            message_counts[row.thread] += 1
            content = _get_content(row)
            key = row.parse_id("id") or (*content, row.time)
            sample.messages[row.thread, key] = _Message(
                *content, row.time, row.parse_id("reply_to")
            )
    return sample


def _compare(group: _Sample, sample: _Sample, table: MessageTable) -> int:
    """Return a positive score if `sample` continues `group`, or a negative one if ids collide."""
    threads = {key[0] for key in sample.messages} & {key[0] for key in group.messages}
    if not threads:
        return 0
    common_keys = sample.messages.keys() & group.messages.keys()
    if sample.has_ids and group.has_ids:
        if common_keys:
            matches = sum(_is_same(sample.messages[k], group.messages[k]) for k in common_keys)
            return 1 if 2 * matches > len(common_keys) else -1
        # The message ids are distinct. Two separate threads would each have exactly one root.
        for first, second in ((sample, group), (group, sample)):
            roots = Counter(key[0] for key, m in first.messages.items() if m.parent is None)
            if any(roots[thread] != 1 for thread in threads) or any(
                (key[0], message.parent) in second.messages
                for key, message in first.messages.items()
            ):
                return 1
        has_links = any(message.parent for message in sample.messages.values())
        return -1 if has_links else 1
    is_copy = 2 * len(common_keys) > min(
        sum(key[0] in threads for key in side.messages) for side in (group, sample)
    )
    restarts_numbering = any(map(_FIRST_ID.fullmatch, threads))
    return 1 if is_copy or not restarts_numbering or _SHARD_NAME.search(table.file.stem) else -1


def _is_same(first: _Message, second: _Message) -> bool:
    """Return whether two messages with one id are the same message, possibly edited."""
    has_same_time = bool(first.time) and first.time == second.time
    return first.speaker == second.speaker and (first.text == second.text or has_same_time)
