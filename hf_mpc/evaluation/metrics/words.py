"""The word segmentation that the text metrics share."""

from functools import lru_cache
from unicodedata import normalize

import regex

_UNSPACED_CHARACTER = regex.compile(
    r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}])"
)
_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{M}\p{N}]*")
MAX_ALIGNED_WORDS = 1000  # aligning two texts takes quadratic time


@lru_cache(maxsize=2**16)
def split_words(text: str) -> tuple[str, ...]:
    """Split ASCII `text` as rouge-score does, but keep the other scripts, which it drops."""
    return tuple(_WORD.findall(separate_characters(text).lower()))


def separate_characters(text: str) -> str:
    """Put spaces around each character of a script that is written without spaces."""
    return text if text.isascii() else _UNSPACED_CHARACTER.sub(r" \1 ", normalize("NFC", text))
