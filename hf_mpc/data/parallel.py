"""Run column operations in threads. Most of them release the GIL."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

WORKERS = min(3, os.cpu_count() or 1)  # each holds one shard in memory


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], worker_count: int = WORKERS
) -> Iterator[Result]:
    """Yield `function(item)` in the order of `items`, reading at most `worker_count` ahead."""
    with ThreadPoolExecutor(worker_count) as executor:
        yield from executor.map(function, items, buffersize=worker_count)
