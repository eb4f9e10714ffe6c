"""Replacements in a text, and the code and URLs that most rules leave alone."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from hf_mpc.privacy.lexicon import UNSPACED_SCRIPTS

EMAIL, PHONE, TOKEN = "[email]", "[phone]", "[token]"
IP_ADDRESS, CARD, IBAN = "[ip]", "[card]", "[iban]"
SOMEONE = "someone"  # replaces a person who does not speak in the thread
PSEUDONYM = re.compile(r"(?<![A-Za-z0-9])user[1-9][0-9]*(?![A-Za-z0-9])")

CODE_PATTERN = re.compile(r"(?s:```.*?(?:```|\Z))|`[^`\n]+`(?!\w)")
URL_PATTERN = re.compile(
    r"(?:(?<![A-Za-z])(?:https?|ftp)://|(?<![\w.@/\\-])(?:www\.|(?:[a-z0-9-]++\.){1,5}"
    r"(?:com|org|net|io|dev|ai|edu|gov|co|me|be|de|app)(?![\w-])))"
    rf"[^\s<>\"`)\]\u3000-\u303f\uff00-\uffef{UNSPACED_SCRIPTS}]*"
)
_MAX_URL_PREFIX = 600
_CONTEXT_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_A-Za-z]+")


class Span(NamedTuple):
    """The replacement of `text[start:end]`. `category` is its type in the report."""

    start: int
    end: int
    replacement: str
    category: str


class Regions:
    """The matches of `pattern` in `text`, found on first use and looked up by position."""

    def __init__(self, pattern: re.Pattern[str], text: str) -> None:
        self._pattern, self._text = pattern, text
        self._matches: list[re.Match[str]] | None = None

    def find_match(self, position: int) -> re.Match[str] | None:
        """Return the match that covers `position`, if there is one."""
        if self._matches is None:
            self._matches = list(self._pattern.finditer(self._text))
        index = bisect_right(self._matches, position, key=re.Match.start) - 1
        return (
            self._matches[index] if index >= 0 and position < self._matches[index].end() else None
        )


def find_url_prefix(text: str, position: int) -> str | None:
    """Return the part before `position` of the URL that covers it, or None outside a URL."""
    start = position - len(get_line_prefix(text, position, _MAX_URL_PREFIX).rpartition(" ")[2])
    end = text.find(" ", position, position + 100)
    for match in URL_PATTERN.finditer(text, start, position + 100 if end < 0 else end):
        if match.start() <= position < match.end():
            return text[match.start() : position]
    return None


def replace_spans(
    text: str, spans: Iterable[Span], log: list[tuple[str, str]] | None = None
) -> str:
    """Return `text` with `spans` replaced. Overlapping spans merge into the first of them.

    The category and the original text of each replacement are appended to `log`.
    """
    pieces, position = [], 0
    for start, end, replacement, category in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= position:
            pieces += [text[position:start], replacement]
            if log is not None and text[start:end] != replacement:
                log.append((category, text[start:end]))
        position = max(position, end)
    return "".join([*pieces, text[position:]])


def get_line_prefix(text: str, position: int, length: int = 48) -> str:
    """Return up to `length` characters of the line that precede `position`."""
    return text[max(0, position - length) : position].rpartition("\n")[2]


def lower_text(text: str) -> str:
    """Return `text` in lower case, with every character at its index. "İ" alone would grow."""
    return text.replace("İ", "i").lower()


def split_identifier(text: str) -> list[str]:
    """Return the lower-case words of `text`, split at punctuation, digits and changes of case."""
    return [word.lower() for word in _CONTEXT_WORD.findall(text)]
