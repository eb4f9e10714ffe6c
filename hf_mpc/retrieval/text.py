"""Convert text to what the index compares: terms, encoder input and hashes."""

import hashlib
import re
import unicodedata
import zlib
from collections.abc import Sequence
from functools import lru_cache

import snowballstemmer

from hf_mpc.utils.stopwords import STOPWORDS

_MAX_INDEXED_LENGTH = 8000  # characters of one message
_MAX_ENCODED_LENGTH = 600
_MAX_WORD_LENGTH = 60

_IMAGE = re.compile(r"!\[[^\]\n]{0,300}\]\([^)\s]{0,2000}\)")
_MARKDOWN_LINK = re.compile(r"\[([^\]\n]{0,300})\]\([^)\s]{0,2000}\)")
_URL = re.compile(r"(?:https?|upload)://\S+")
_PSEUDONYM = re.compile(r"@?\buser\d+\b|@someone\b")
# Scripts without spaces (Thai, kana, Han) are indexed as overlapping pairs of characters.
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
# `\w` lacks the vowel signs of the Indic scripts.
_WORD = re.compile(rf"(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0971-\u0dff])+")
_CHARACTER_PAIR = re.compile(rf"(?=([{_UNSPACED}]{{2}}|(?<![{_UNSPACED}])[{_UNSPACED}]))")


def extract_terms(text: str) -> list[int]:
    """Return the 32-bit hashes of the stems in `text`, without stop words and pseudonyms."""
    text = _PSEUDONYM.sub(" ", _IMAGE.sub(" ", text[:_MAX_INDEXED_LENGTH]))
    text = unicodedata.normalize("NFKC", text).casefold()
    words = _WORD.findall(text)
    if not text.isascii():
        words += _CHARACTER_PAIR.findall(text)
    return [term for term in map(_hash_stem, words) if term]


def build_encoder_input(title: str | None, texts: Sequence[str]) -> str:
    """Return the start of a thread with `title` and the messages `texts`, without markup."""
    text = "\n".join(text[:_MAX_INDEXED_LENGTH] for text in (title or "", *texts[:8]))
    return strip_markup(text)[:_MAX_ENCODED_LENGTH]


def strip_markup(text: str) -> str:
    """Return `text` on one line, without images, URLs and pseudonyms."""
    text = _URL.sub(" ", _MARKDOWN_LINK.sub(r"\1", _IMAGE.sub(" ", text)))
    return " ".join(_PSEUDONYM.sub(" ", text).split())


def hash_text(text: str) -> int:
    """Return a signed 64-bit hash of `text`."""
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


@lru_cache(maxsize=2**18)
def _hash_stem(word: str) -> int:
    """Return 0 for a word that is not indexed."""
    if word in STOPWORDS or len(word) > _MAX_WORD_LENGTH or (len(word) < 2 and word.isascii()):
        return 0
    if word.isascii() and word.isalpha():
        # A stemmer holds state, so threads cannot share one.
        word = snowballstemmer.stemmer("english").stemWord(word)
    return zlib.crc32(word.encode())
