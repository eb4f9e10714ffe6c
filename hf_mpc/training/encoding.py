"""Encode a split's threads as prefix groups for training."""

import random
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from datasets import Dataset

from hf_mpc.prompts.base import EncodedThread, PromptFormat
from hf_mpc.prompts.example import Example
from hf_mpc.schema import Message
from hf_mpc.scoring.prefix_groups import PrefixGroup, build_prefix_group, split_by_shared_prefix

# In this fraction of the threads, each optional header field is dropped with this probability.
_DROPOUT_THREAD_FRACTION, _FIELD_DROPOUT = 0.1, 0.5


def iterate_training_groups(
    prompt_format: PromptFormat,
    messages: Sequence[Message],
    max_replies: int,
    unshared: float = 0.0,
) -> Iterator[list[Example]]:
    """Yield runs of up to `max_replies` examples of one thread that share their history.

    Args:
        unshared: The fraction of threads that an encoder gets as ordinary examples. Sharing
            changes its attention mask, and it also has to learn the mask that it replies with.
    """
    thread_hash = zlib.crc32("".join(message["text"] for message in messages[:2]).encode())
    if not prompt_format.causal and thread_hash < unshared * 2**32:
        max_replies = 1
    first_index = 1
    if prompt_format.predicts_header:
        messages, first_index = _drop_header_fields(messages, random.Random(thread_hash)), 0
    thread, indices = prompt_format.encode_thread(messages), range(first_index, len(messages))
    examples: Iterator[Example]
    if max_replies == 1 or prompt_format.spec.context == "turns":
        examples = map(thread.build_example, indices)
    else:
        examples = _iterate_growing_examples(thread, indices)
    weighted_examples = (
        replace(example, weight=weight)
        for index, example in zip(indices, examples, strict=True)
        if (weight := messages[index].get("weight", 1.0))
    )
    return split_by_shared_prefix(weighted_examples, max_replies)


def _drop_header_fields(messages: Sequence[Message], rng: random.Random) -> Sequence[Message]:
    """Omit some fields, so that the model also works with the headers that callers leave short."""
    if rng.random() >= _DROPOUT_THREAD_FRACTION:
        return messages
    copies: list[Any] = [dict(message) for message in messages]
    for message in copies:
        for field in ("role", "reply_to", "act"):
            if rng.random() < _FIELD_DROPOUT:
                message[field] = None
    for field in ("title", "retrieved"):
        if rng.random() < _FIELD_DROPOUT:
            copies[0][field] = None
    return copies


def _iterate_growing_examples(thread: EncodedThread, indices: range) -> Iterator[Example]:
    """A full history restarts half full, instead of losing one message for every reply."""
    history_indices: list[int] = []
    for index in indices:
        history_indices += range(index)[-1:]
        has_addressee = thread.messages[index]["reply_to"] in (None, *history_indices)
        if not has_addressee or not thread.fits_prompt(index, history_indices):
            history_indices = thread.select_history(index, fraction=0.5)
        yield thread.build_example(index, history_indices)


def encode_split(
    threads: Dataset,
    group_examples: Callable[[list[Message]], Iterable[list[Example]]],
    file: Path,
) -> Dataset:
    """Write the prefix groups of `threads` to `file`, and return them memory-mapped.

    Besides the fields of `PrefixGroup`, a row has its number of `replies` and of `truncated` ones,
    and the `weights` of the replies.
    """

    def encode_batch(batch: list[list[Message]]) -> dict[str, list[Any]]:
        runs = [run for messages in batch for run in group_examples(messages)]
        groups: list[Any] = [build_prefix_group(run) for run in runs]
        columns = {name: [group[name] for group in groups] for name in PrefixGroup.__annotations__}
        truncated = [sum(example.truncated for example in run) for run in runs]
        columns["weights"] = [[float(example.weight) for example in run] for run in runs]
        return {**columns, "replies": list(map(len, runs)), "truncated": truncated}

    return threads.map(
        encode_batch,
        input_columns="messages",
        remove_columns=threads.column_names,
        batched=True,
        batch_size=256,
        cache_file_name=str(file),
        load_from_cache_file=False,
        new_fingerprint=file.stem,
        desc="Encoding",
    )
