"""Group the replies of a thread so that their common history is stored and computed once."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypedDict

from hf_mpc.prompts.example import Example

# In a group of the papers' formats; more would let one thread fill a batch.
MAX_GROUP_REPLIES = 12


class PrefixGroup(TypedDict):
    """Replies with a shared prefix. The other fields have one item per reply.

    A reply's history is `prefix[:prefix_length]`. The remaining fields are those of `Example`.
    """

    prefix: list[int]
    prefix_lengths: list[int]
    generation_prompts: list[list[int]]
    targets: list[list[int]]
    label_types: list[list[int]]


def build_prefix_group(examples: Sequence[Example]) -> PrefixGroup:
    """Return the group of `examples`, in which each history is a prefix of the longest."""
    return PrefixGroup(
        prefix=max((example.history for example in examples), key=len),
        prefix_lengths=[len(example.history) for example in examples],
        generation_prompts=[example.generation_prompt for example in examples],
        targets=[example.target for example in examples],
        label_types=[list(map(int, example.label_types)) for example in examples],
    )


def split_by_shared_prefix(examples: Iterable[Example], max_count: int) -> Iterator[list[Example]]:
    """Yield runs of up to `max_count` examples in which each history extends the previous one."""
    run: list[Example] = []
    for example in examples:
        previous = run[-1].history if run else []
        if len(run) == max_count or example.history[: len(previous)] != previous:
            yield run
            run = []
        run.append(example)
    if run:
        yield run


def iterate_suffixes(group: PrefixGroup) -> Iterator[tuple[int, list[int], int]]:
    """Yield each reply's prefix length, the ids after that prefix, and its number of labels."""
    for prefix_length, generation_prompt, target, label_types in zip(
        group["prefix_lengths"],
        group["generation_prompts"],
        group["targets"],
        group["label_types"],
        strict=True,
    ):
        yield prefix_length, generation_prompt + target, len(label_types)


def count_shared_tokens(prefix: list[int], start: int, suffix: list[int]) -> int:
    """Return how many leading ids of `suffix` equal those of `prefix` from index `start` on."""
    following = prefix[start : start + len(suffix)]
    pairs = enumerate(zip(following, suffix, strict=False))
    return next((index for index, (a, b) in pairs if a != b), len(following))


def count_group_tokens(group: PrefixGroup) -> int:
    """Return the number of tokens that a forward pass over `group` computes."""
    prefix = group["prefix"]
    return len(prefix) + sum(
        len(suffix) - count_shared_tokens(prefix, start, suffix)
        for start, suffix, _ in iterate_suffixes(group)
    )


def count_group_labels(group: PrefixGroup) -> int:
    """Return the number of predicted tokens in `group`."""
    return sum(map(len, group["label_types"]))
