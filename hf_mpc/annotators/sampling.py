"""Sampling of the threads that annotators are fitted on."""

import random
from collections.abc import Iterator
from itertools import batched
from typing import Any

from hf_mpc.data.corpus import Corpus
from hf_mpc.errors import MpcError
from hf_mpc.schema import Message

type Thread = list[Message]

# The column with the probability of each model-labelled act; it is null for an act from the source.
CONFIDENCE = "act_confidence"
_READ_BATCH_SIZE = 500


def sample_threads(corpus: Corpus, split: str, *, max_messages: int, seed: int = 0) -> list[Thread]:
    """Return the threads of `split` in an order set by `seed`, up to about `max_messages` messages.

    Model-labelled acts are cleared. A missing split gives no threads, or `MpcError` for "train".
    """
    if split not in corpus.splits:
        if split == "train":
            raise MpcError(f"the data has no train split, only {', '.join(corpus.splits)}")
        return []
    dataset = corpus.splits[split]
    indices = random.Random(seed).sample(range(len(dataset)), min(len(dataset), max_messages))
    threads, message_count = [], 0
    for row in _read_rows(dataset, indices):
        thread = row["messages"]
        clear_model_labels(thread, row.get(CONFIDENCE))
        threads.append(thread)
        message_count += len(thread)
        if message_count >= max_messages:
            break
    return threads


def clear_model_labels(thread: Thread, confidences: list[float | None] | None) -> None:
    """Set to None, in place, the act of each message of `thread` that has a confidence."""
    for message, confidence in zip(thread, confidences or (), strict=False):
        if confidence is not None:
            message["act"] = None


def _read_rows(dataset: Any, indices: list[int]) -> Iterator[dict[str, Any]]:
    columns = [name for name in ("messages", CONFIDENCE) if name in dataset.column_names]
    table = dataset.select_columns(columns).with_format("arrow")
    for batch in batched(indices, _READ_BATCH_SIZE):
        yield from table[list(batch)].to_pylist()
