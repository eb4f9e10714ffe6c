"""CPU time of one search on one thread, at the size of the Slicer forum and at ten times that.

    python benchmarks/retrieval_speed.py posts.parquet work

It uses the index that retrieval.py wrote to `work`. The index is filled up to each size with copies
of its threads, and the queries are the test questions, which are embedded as part of the search.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from retrieval import TEST_YEAR, read_labels

from hf_mpc.retrieval.archive import Archive
from hf_mpc.retrieval.index import Index
from hf_mpc.retrieval.storage import IndexArrays, IndexData, read_index_data

THREAD_COUNTS = (14_771, 147_710)


def repeat_threads(data: IndexData, thread_count: int) -> IndexData:
    """Return `data` with `thread_count` threads; each round of copies has its own links."""
    old, arrays = data.archive, data.arrays
    threads = np.arange(thread_count) % old.thread_count
    archive = Archive(old.threads.take(pa.array(threads)))
    old_message_count = len(old.times) - old.thread_count
    messages = np.arange(len(archive.times) - thread_count) % old_message_count + old.thread_count
    documents = np.concatenate([threads, messages])
    sizes = np.diff(arrays.offsets)[documents]
    offsets = np.concatenate([[0], sizes.cumsum()])
    entries = np.arange(offsets[-1]) + np.repeat(arrays.offsets[documents] - offsets[:-1], sizes)

    rounds = np.arange(-(-thread_count // old.thread_count))[:, None, None]
    message_shifts = thread_count - old.thread_count + rounds * old_message_count
    links = arrays.links + np.concatenate([message_shifts, rounds * old.thread_count], axis=2)
    links, thanks = links.reshape(-1, 2), (arrays.thanks + message_shifts).reshape(-1, 2)
    new_arrays = IndexArrays(
        text_hashes=arrays.text_hashes[documents],
        counts=arrays.counts[entries],
        terms=arrays.terms[entries],
        offsets=offsets,
        embeddings=arrays.embeddings[threads],
        embedding_hashes=arrays.embedding_hashes[threads],
        links=links[(links < [len(documents), thread_count]).all(axis=1)],
        thanks=thanks[(thanks < len(documents)).all(axis=1)],
    )
    return replace(data, archive=archive, arrays=new_arrays)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("posts", type=Path)
    parser.add_argument("work", type=Path)
    args = parser.parse_args()
    torch.set_num_threads(1)
    queries = [query for query, _ in read_labels(args.posts, TEST_YEAR)][:40]
    data = read_index_data(args.work / "index")
    for thread_count in THREAD_COUNTS:
        repeated_data = repeat_threads(data, thread_count)
        start = time.process_time()
        index = Index(repeated_data, "cpu")
        print(
            f"{thread_count:,} threads: {time.process_time() - start:.1f} s to build the postings"
        )
        index.search("load the encoder")
        for name in ("search", "search with before"):
            durations = []
            for number, query in enumerate(queries):
                before = None if name == "search" else 1.7e9 + number  # defeats the snapshot cache
                start = time.process_time()
                index.search(query.messages, title=query.title, before=before)
                durations.append(1000 * (time.process_time() - start))
            median, high = np.percentile(durations, [50, 95])
            print(f"  {name}: median {median:.0f} ms, 95th percentile {high:.0f} ms")


if __name__ == "__main__":
    main()
