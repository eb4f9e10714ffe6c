"""Find duplicate and overlapping threads, which must not be in different splits.

Each thread gets a set of keys, which are hashes of its content. Threads with a common key overlap.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_mpc.data.arrays import find_runs, to_numpy
from hf_mpc.data.rows import MIN_CALENDAR_TIME

_MIN_MESSAGE_BYTES = 20  # shorter messages, such as "thanks", recur by chance
_MAX_SHORT_COPIES = 4  # a short exchange in more threads is a common phrase
_BOILERPLATE_FRACTION = 0.5  # content that joins more of the threads is not evidence of a copy
# Two clients log one message at times that differ by a time zone offset and by clock skew.
_MAX_ZONE_SECONDS = 26 * 3600
_ZONE_STEP_SECONDS = 15 * 60
_MAX_SKEW_SECONDS = 90

_THREAD_KEY, _EXCHANGE_KEY, _SHORT_EXCHANGE_KEY, _TIMED_KEY = range(4)
_KEY_DTYPE = np.dtype([("thread_hash", "u8"), ("key", "i8"), ("time", "f8"), ("type", "i1")])


class SharedKeys(NamedTuple):
    """Parallel arrays that state which thread has which key. Each key has several threads."""

    thread_hashes: np.ndarray
    keys: np.ndarray


def compute_content_keys(rows: pa.Table) -> np.ndarray:
    """Return the keys of the threads in `rows`, a shard without dropped messages.

    The keys are: all texts of a thread; an exchange (a message and its parent, with their
    speakers) that is long or has no date; and, with its time, any exchange or long message.
    """
    thread_hashes, parents = to_numpy(rows["thread_hash"]), to_numpy(rows["parent"])
    times = to_numpy(rows["time"], np.nan)
    bounds, _ = find_runs(thread_hashes)
    texts = rows["text"].to_pylist()
    messages = zip(rows["speaker"].to_pylist(), texts, strict=True)
    message_keys = np.fromiter(map(hash, messages), np.int64, len(rows))
    exchange_keys = message_keys * 1_000_003 + message_keys[parents]
    thread_keys = np.zeros(len(rows), np.int64)
    thread_keys[bounds[:-1]] = [hash(tuple(texts[start:end])) for start, end in pairwise(bounds)]
    lengths = to_numpy(pc.binary_length(rows["text"]))
    is_reply, has_time = parents >= 0, ~np.isnan(times)
    is_undated_reply = is_reply & ~(times >= MIN_CALENDAR_TIME)
    is_long_exchange = is_reply & (lengths + lengths[parents] >= 2 * _MIN_MESSAGE_BYTES)

    def select_keys(keys: np.ndarray, selection: np.ndarray, key_type: int) -> np.ndarray:
        selected = np.zeros(len(keys[selection]), _KEY_DTYPE)
        selected["thread_hash"], selected["key"] = thread_hashes[selection], keys[selection]
        selected["time"] = times[selection] if key_type == _TIMED_KEY else 0
        selected["type"] = key_type
        return selected

    return np.concatenate(
        [
            select_keys(thread_keys, bounds[:-1], _THREAD_KEY),
            select_keys(exchange_keys, is_long_exchange, _EXCHANGE_KEY),
            select_keys(exchange_keys, is_undated_reply & ~is_long_exchange, _SHORT_EXCHANGE_KEY),
            select_keys(exchange_keys, is_reply & has_time, _TIMED_KEY),
            select_keys(message_keys, (lengths >= _MIN_MESSAGE_BYTES) & has_time, _TIMED_KEY),
        ]
    )


def find_shared_keys(content_keys: Sequence[np.ndarray], thread_count: int) -> SharedKeys:
    """Return the keys that several threads have, except boilerplate.

    Args:
        content_keys: The result of `compute_content_keys` for each shard.
        thread_count: The number of threads in those shards.
    """
    entries = np.concatenate([np.zeros(0, _KEY_DTYPE), *content_keys])
    entries = entries[np.lexsort((entries["time"], entries["key"], entries["type"]))]
    gaps = np.diff(entries["time"])
    is_start = np.ones(len(entries), bool)
    is_start[1:] = (
        (np.diff(entries["key"]) != 0)
        | (np.diff(entries["type"]) != 0)
        | (gaps > _MAX_ZONE_SECONDS)
        | ((gaps + _MAX_SKEW_SECONDS) % _ZONE_STEP_SECONDS > 2 * _MAX_SKEW_SECONDS)
    )
    entries["key"], entries["time"] = np.cumsum(is_start), 0
    entries = np.unique(entries[np.bincount(entries["key"])[entries["key"]] > 1])
    max_count = max(2, _BOILERPLATE_FRACTION * thread_count)
    thread_counts = np.bincount(entries["key"])[entries["key"]]
    is_common = (entries["type"] == _SHORT_EXCHANGE_KEY) & (thread_counts > _MAX_SHORT_COPIES)
    entries = entries[(thread_counts > 1) & (thread_counts <= max_count) & ~is_common]

    # Canned exchanges can chain most threads into one group. There, only stronger keys count.
    for key_type in (_SHORT_EXCHANGE_KEY, _EXCHANGE_KEY):
        thread_hashes = entries["thread_hash"].tolist()
        leaders = group_by_shared_keys(zip(thread_hashes, entries["key"].tolist(), strict=True))
        follower_counts = Counter(leaders.values())
        group_sizes = np.array([1 + follower_counts[leaders.get(h, h)] for h in thread_hashes])
        if (group_sizes <= max_count).all():
            break
        entries = entries[(group_sizes <= max_count) | (entries["type"] != key_type)]
    return SharedKeys(entries["thread_hash"], entries["key"])


def group_by_shared_keys[Thread: (str, int)](
    pairs: Iterable[tuple[Thread, Hashable]],
) -> dict[Thread, Thread]:
    """Compute the connected components of the threads that share a key.

    Args:
        pairs: (thread, key) pairs.

    Returns:
        The smallest thread of its component for each thread that is not the smallest.
    """
    parents: dict[Thread, Thread] = {}

    def find_root(thread: Thread) -> Thread:
        while (parent := parents.get(thread, thread)) != thread:
            parents[thread] = parents.get(parent, parent)
            thread = parents[thread]
        return thread

    first_threads: dict[Hashable, Thread] = {}
    for thread, key in pairs:
        low, high = sorted((find_root(thread), find_root(first_threads.setdefault(key, thread))))
        if low != high:
            parents[high] = low
    return {thread: find_root(thread) for thread in parents}
