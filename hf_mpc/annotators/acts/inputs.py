"""The act parser's input: a message, its parent, and their positions in the thread."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from hf_mpc.schema import Message

_MAX_TOKENS = 128
# Padding limits the number of tensor shapes, for each of which a CPU compiles and caches a kernel.
PADDING_MULTIPLE = 16

_SPLIT_CLITIC_PATTERN = re.compile(r" (?=n't\b|'(?:s|m|d|re|ve|ll)\b)")
_LEADING_MENTION_PATTERN = re.compile(r"^\s*@?user\d+\s*[:,]?\s+")


class TextPair(NamedTuple):
    """The two text segments of one example."""

    context: str
    message: str


class ActExamples(NamedTuple):
    """Inputs and their acts."""

    pairs: list[TextPair]
    acts: list[str]


def collect_examples(
    threads: Iterable[Sequence[Message]], excluded: Iterable[TextPair] = ()
) -> ActExamples:
    """Return the distinct labelled messages of `threads` whose text is not in `excluded`.

    Threads can overlap: most utterances of a Molweni file occur in several of its dialogues.
    """
    excluded_texts = {pair.message for pair in excluded}
    labelled = dict.fromkeys(
        (build_text_pair(thread, index), act)
        for thread in threads
        for index, message in enumerate(thread)
        if (act := message["act"])
    )
    examples = [(pair, act) for pair, act in labelled if pair.message not in excluded_texts]
    return ActExamples([pair for pair, _ in examples], [act for _, act in examples])


def build_text_pair(messages: Sequence[Message], index: int) -> TextPair:
    """Return `messages[index]` and its context as plain text, which a stock classifier accepts."""
    message = messages[index]
    text = _normalize_text(message["text"], head_words=32, tail_words=16)
    parent_index = message["reply_to"]
    if parent_index is None:
        return TextPair("start:", text)
    parent = messages[parent_index]
    grandparent_index = parent["reply_to"]
    if message["speaker"] == parent["speaker"]:
        relation = "self"
    elif (
        grandparent_index is not None
        and messages[grandparent_index]["speaker"] == message["speaker"]
    ):
        relation = "back"
    else:
        relation = "other"
    role = "host" if message["speaker"] == messages[0]["speaker"] else "guest"
    if grandparent_index is None:
        position = "first"
    else:
        position = "last" if parent_index == index - 1 else "earlier"
    parent_text = _normalize_text(parent["text"], head_words=16, tail_words=12)
    return TextPair(f"{relation} {role} {position}: {parent_text}", text)


def tokenize_pairs(tokenizer: Any, pairs: Iterable[TextPair]) -> list[dict[str, list[int]]]:
    """Return the unpadded encoding of each of `pairs`. Special tokens in a text stay plain text."""
    contexts, texts = zip(*pairs, strict=True)
    batch = tokenizer(
        list(contexts),
        list(texts),
        truncation=True,
        max_length=_MAX_TOKENS,
        split_special_tokens=True,
    )
    return [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]


def _normalize_text(text: str, *, head_words: int, tail_words: int) -> str:
    """Remove formatting that differs between corpora, and truncate the middle of a long text.

    Corpora differ in whether they split "isn't" and keep a leading "user2:", and a parser trained
    on one corpus runs on others. The end of a text is kept because a question often comes last.
    """
    words = _SPLIT_CLITIC_PATTERN.sub("", _LEADING_MENTION_PATTERN.sub("", text)).split()
    if len(words) > head_words + tail_words:
        words = words[:head_words] + words[-tail_words:]
    return " ".join(word[:40] for word in words)
