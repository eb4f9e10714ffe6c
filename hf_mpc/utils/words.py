"""The word tokenizer that all annotators share, and the parser of their word lists."""

import re
from functools import lru_cache

NAME_TOKEN = "<name>"
URL_TOKEN = "<url>"
# Only this many characters at each end of a message are tokenized, which bounds the time for it.
_HEAD_LENGTH, _TAIL_LENGTH = 1500, 500

_URL_PATTERN = re.compile(r"(?:https?://|www\.)[^\s<>]*[^\s<>?!.,)]")
_PSEUDONYM_PATTERN = re.compile(r"user(?<![^\W_]user)\d+(?:'s)?(?![^\W_])")
_TOKEN_PATTERN = re.compile(
    r"""
    (?:(?<![\w/.])(?:~?/\.?|\.{1,2}/|\.(?=[a-z])))?  # the start of a path or a dotfile
    \w+(?:(?:[-./'@]|/\.)\w+)*(?:\+\+)?              # apt-get, 13.04, etc/fstab, isn't, c++
    | <\w+> | \[\w+\]                                # a placeholder for redacted text
    | \.{2,} | [^\w\s]
    """,
    re.VERBOSE,
)


def truncate_middle(text: str) -> str:
    """Return `text`, with its middle replaced by "..." if it exceeds 2,000 characters."""
    if len(text) <= _HEAD_LENGTH + _TAIL_LENGTH:
        return text
    head = text[:_HEAD_LENGTH].rpartition(" ")[0]
    tail = text[-_TAIL_LENGTH:].partition(" ")[2] or text[-1]
    return f"{head} ... {tail}"


@lru_cache(maxsize=1024)
def split_words(text: str) -> tuple[str, ...]:
    """Return the lower-case words and punctuation marks of `text`.

    A URL becomes `URL_TOKEN`, and a pseudonym such as user2 becomes `NAME_TOKEN`.
    """
    text = truncate_middle(text).lower().replace("’", "'").replace(" n't", "n't")
    if "://" in text or "www." in text:
        text = _URL_PATTERN.sub(f" {URL_TOKEN} ", text)
    if "user" in text:
        text = _PSEUDONYM_PATTERN.sub(f" {NAME_TOKEN} ", text)
    return tuple(_TOKEN_PATTERN.findall(text))


def parse_word_lists(text: str) -> dict[str, frozenset[str]]:
    """Return the word lists in `text` by name, in file order.

    A line `[name]` starts a list, and whitespace separates its words. Text before the first list
    is a comment.
    """
    _, *sections = re.split(r"^\[(\w+)\]$", text, flags=re.MULTILINE)
    return {
        name: frozenset(words.split())
        for name, words in zip(sections[::2], sections[1::2], strict=True)
    }
