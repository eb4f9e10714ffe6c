"""Cut large threads into subthreads in which every reply keeps its chain of ancestors."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from hf_mpc.data.arrays import find_indices, find_runs, to_numpy
from hf_mpc.data.report import Report
from hf_mpc.data.rows import replace_column


def cut_subthreads(rows: pa.Table, max_size: int, report: Report) -> pa.Table:
    """Cut the threads of the shard `rows` that have more than `max_size` messages (0: none).

    Returns:
        The rows with two more columns. `thread_index` numbers the resulting threads of the shard.
        `subthread_number` numbers the subthreads of a thread from 1, and is 0 for an uncut one.
        Repeated ancestors are counted in `report`.
    """
    bounds, thread_indices = find_runs(to_numpy(rows["thread_hash"]))
    numbers = np.zeros(len(rows), np.int64)
    large_threads = np.flatnonzero(np.diff(bounds) > (max_size or len(rows)))
    if len(large_threads):
        parents = to_numpy(rows["parent"])
        repeated_rows, repeated_numbers = [], []
        starts, ends = bounds[large_threads].tolist(), bounds[large_threads + 1].tolist()
        for start, end in zip(starts, ends, strict=True):
            local_parents = np.maximum(parents[start:end] - start, -1).tolist()
            local_numbers, ancestor_chains = _partition_tree(local_parents, max_size)
            if len(ancestor_chains) > 1:
                numbers[start:end] = local_numbers
            for number, ancestors in enumerate(ancestor_chains, 1):
                repeated_rows += [start + node for node in ancestors]
                repeated_numbers += [number] * len(ancestors)
        report.repeated += len(repeated_rows)
        sources = np.concatenate([np.arange(len(rows)), np.array(repeated_rows, np.int64)])
        numbers = np.concatenate([numbers, np.array(repeated_numbers, np.int64)])
        # Unique per subthread, because a thread has fewer subthreads than messages.
        groups = bounds[thread_indices[sources]] + numbers
        order = np.argsort(groups * len(rows) + sources)
        sources, numbers, groups = sources[order], numbers[order], groups[order]
        parent_keys = np.where(parents[sources] < 0, -1, groups * len(rows) + parents[sources])
        new_parents = find_indices(parent_keys, groups * len(rows) + sources)
        rows = replace_column(rows.take(sources), "parent", pa.array(new_parents))
        _, thread_indices = find_runs(groups)
    rows = rows.append_column("thread_index", [thread_indices])
    return rows.append_column("subthread_number", [numbers])


def _partition_tree(parents: list[int], max_size: int) -> tuple[list[int], list[list[int]]]:
    """Return each message's subthread number, and the ancestors that each subthread repeats.

    Subthreads are runs of a depth-first traversal, so a subthread lacks only the ancestors of its
    first message. A subtree that fits is never divided. A subthread is closed only when it is
    longer than the chain that the next one must repeat, which bounds the repetition.
    """
    node_count = len(parents)
    subtree_sizes = [1] * (node_count + 1)
    for node in range(node_count - 1, -1, -1):
        subtree_sizes[parents[node]] += subtree_sizes[node]
    children: dict[int, list[int]] = {}  # of the virtual root and of the subtrees to divide
    for node, parent in enumerate(parents):
        if parent < 0 or subtree_sizes[parent] >= max_size:
            children.setdefault(parent, []).append(node)

    numbers, size = [0] * node_count, 0
    ancestor_chains: list[list[int]] = [[]]
    stack = [(node, 0) for node in reversed(children[-1])]
    while stack:
        node, depth = stack.pop()
        is_divided = node in children
        required_size = 2 if is_divided else subtree_sizes[node]
        new_message_count = size - len(ancestor_chains[-1])
        if (
            size + required_size > max_size
            and new_message_count > max(depth, 1)
            and (depth or subtree_sizes[node] > 1)
        ):
            ancestor_chains.append(list(_iterate_ancestors(parents, node)))
            size = depth
        numbers[node] = len(ancestor_chains)
        size += 1 if is_divided else required_size
        if is_divided:
            stack += [(child, depth + 1) for child in reversed(children[node])]
    for node, parent in enumerate(parents):
        numbers[node] = numbers[node] or numbers[parent]
    return numbers, ancestor_chains


def _iterate_ancestors(parents: list[int], node: int) -> Iterator[int]:
    while (node := parents[node]) >= 0:
        yield node
