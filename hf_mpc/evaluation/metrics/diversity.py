"""Properties of replies that need no reference: length, diversity, repetition and echoes."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any

from hf_mpc.evaluation.metrics.words import MAX_ALIGNED_WORDS, split_words

_REPEATED_STRING = re.compile(r"(?=[^\W\d])(.{2,40}?)\1{3}")


def compute_diversity(
    replies: Sequence[str], addressee_texts: Sequence[str], thread_ids: Sequence[str]
) -> dict[str, list[Any]]:
    """Return each metric's value for each reply.

    The repetition and echo rules are independent of the decoder's own, so that a change to
    decoding cannot change their definition.
    """
    unigrams, bigrams = (count_distinct_ngrams(replies, thread_ids, order) for order in (1, 2))
    return {
        "distinct1": unigrams,
        "distinct2": bigrams,
        "distinct_mean": [a + b for a, b in zip(unigrams, bigrams, strict=True)],
        "length": [len(split_words(reply)) for reply in replies],
        "repeat_rate": [int(_is_repetitive(reply)) for reply in replies],
        "echo_rate": [int(_is_echo(*pair)) for pair in zip(replies, addressee_texts, strict=True)],
    }


def count_distinct_ngrams(
    replies: Sequence[str], thread_ids: Sequence[str], order: int
) -> list[list[int]]:
    """Count for each reply: n-grams first seen in it, those of them in no other thread, and all."""
    first_reply_index: dict[tuple[str, ...], int] = {}
    in_several_threads, counts = set[tuple[str, ...]](), []
    for index, reply in enumerate(replies):
        ngrams = _list_ngrams(reply, order)
        counts.append([0, 0, len(ngrams)])
        for ngram in ngrams:
            if thread_ids[first_reply_index.setdefault(ngram, index)] != thread_ids[index]:
                in_several_threads.add(ngram)
    for ngram, index in first_reply_index.items():
        counts[index][0] += 1
        counts[index][1] += ngram not in in_several_threads
    return counts


def _list_ngrams(text: str, order: int) -> list[tuple[str, ...]]:
    words = split_words(text)
    return [words[start : start + order] for start in range(len(words) - order + 1)]


def _is_repetitive(reply: str) -> bool:
    ngrams = _list_ngrams(reply, 4)
    return len(set(ngrams)) < len(ngrams) or bool(_REPEATED_STRING.search(reply))


def _is_echo(reply: str, addressee_text: str) -> bool:
    """Return whether the words are equal, or over half of them (and three) are copied phrases."""
    words, addressee_words = (split_words(t)[:MAX_ALIGNED_WORDS] for t in (reply, addressee_text))
    if words == addressee_words:
        return bool(words) or reply == addressee_text
    blocks = SequenceMatcher(None, words, addressee_words, autojunk=False).get_matching_blocks()
    copied_count = sum(block.size for block in blocks if block.size > 1)
    return copied_count >= 3 and copied_count > len(words) / 2
